/* Apart from the parser, so that nfltrctl starts without the INI libraries. */

#include "base/config.h"

void config_append_tidied(Buffer *out, Bytes text) {
        static const struct {
                const char *saved, *meant;
        } forms[] = { { "\r\n", "\r\n" }, { "\r", "\n" }, { "\u00a0", " " }, { "\ufeff", "" } };

        while (text.size > 0) {
                Bytes saved = bytes_head(text, 1), meant = saved;

                for (size_t i = 0; i < ELEMENTSOF(forms); i++) {
                        Bytes form = bytes_from_string(forms[i].saved);

                        if (text.size >= form.size && memcmp(text.data, form.data, form.size) == 0) {
                                saved = form;
                                meant = bytes_from_string(forms[i].meant);
                                break;
                        }
                }
                buffer_append(out, meant);
                text = bytes_skip(text, saved.size);
        }
}

#include "nfltrctl/mcp-frame.h"
#include "base/names.h"
#include "base/untrusted.h"

static Json *frame(Bytes text) {
        _cleanup_buffer_ Buffer framed = {};

        text_append_untrusted(&framed, text);
        return json_new_text(buffer_bytes(&framed));
}

static void frame_member(Json *object, const char *key) {
        _cleanup_buffer_ Buffer framed = {};
        Bytes text = json_get_bytes(object, key);

        if (text.size == 0)
                return;

        (json_string_is(object, "kind", "owner") && streq(key, "text") ?
                 text_append_from_owner :
                 text_append_untrusted)(&framed, text);
        json_set(object, key, json_new_text(buffer_bytes(&framed)));
}

/* A value that a model can only copy into a constraint needs no frame if it is one plain word. */
static void frame_map(Json *map) {
        json_object_object_foreach(map, key, value)
                if (json_get_bytes(map, key).size > 0 && !name_is_valid(json_object_get_string(value)))
                        json_set(map, key, frame(json_get_bytes(map, key)));
}

void mcp_frame_untrusted(Json *result) {
        static const char *const texts[] = { "text",        "partial_answer", "error",     "progress",
                                             "description", "checkout",       "file_name", "link_target" };
        static const char *const maps[] = { "labels", "unavailable_flavors" };
        static const char *const lists[] = {
                "completions", "events", "agents", "nodes", "workers", "files"
        };
        Json *repositories = json_get(result, "repositories");

        if (json_get(result, "result"))
                json_set(result, "result",
                         frame(bytes_from_string(json_format(json_get(result, "result")))));
        for (size_t i = 0; i < json_length(repositories); i++)
                (void) json_object_array_put_idx(repositories, i,
                                                 frame(bytes_from_string(strempty(json_object_get_string(
                                                         json_at(repositories, i))))));
        for (size_t i = 0; i < ELEMENTSOF(texts); i++)
                frame_member(result, texts[i]);
        for (size_t i = 0; i < ELEMENTSOF(maps); i++)
                if (json_get_typed(result, maps[i], json_type_object))
                        frame_map(json_get(result, maps[i]));
        for (size_t i = 0; i < ELEMENTSOF(lists); i++)
                for (size_t j = 0; j < json_length(json_get(result, lists[i])); j++)
                        mcp_frame_untrusted(json_at(json_get(result, lists[i]), j));
}

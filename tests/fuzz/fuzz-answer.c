#include "base/answer.h"
#include "fuzz.h"

void fuzz(Bytes input) {
        _cleanup_json_ Json *result = answer_result(input);

        assert(!result || json_object_is_type(result, json_type_object));
}

void fuzz_make_seeds(void) {
        fuzz_add_text("Done. {no}\n```json\n{\"a\": [\"}\\\\\", {\"b\": \"\\\"\"}]}\n```");
}

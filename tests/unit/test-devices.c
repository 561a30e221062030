#include <inttypes.h>

#include "device-rig.h"
#include "net/base64url.h"
#include "unit.h"

#define _cleanup_rig_ _cleanup_(device_rig_done)

/* Sends the request @n, which the device sealed @age ago. */
static Arrival request(DeviceRig *rig, uint64_t n, usec_t age, ErrorCode refusal) {
        _cleanup_free_ char *text = xasprintf("{\"type\":\"deny\",\"n\":%" PRIu64 ",\"time\":%" PRIu64 "}",
                                              n, (rig->now - age) / USEC_PER_MSEC);
        _cleanup_(received_done) Received received = {};
        Arrival arrival = device_rig_request(rig, bytes_from_string(text), &received);

        assert_code(received.refusal ? received.refusal->code : ERROR_NONE, refusal);
        return arrival;
}

static void test_the_epoch_key_is_deleted_after_a_day_and_a_device_gets_the_next(void **state) {
        _cleanup_rig_ DeviceRig rig;

        device_rig_init(&rig);
        assert_int_equal(device_rig_connect(&rig), ARRIVAL_HELLO);

        Point first = rig.epoch_key;

        rig.now += USEC_PER_DAY - 1;
        assert_int_equal(device_rig_connect(&rig), ARRIVAL_HELLO);
        assert_memory_equal(&first, &rig.epoch_key, POINT_SIZE);
        assert_int_equal(request(&rig, 1, 0, ERROR_NONE), ARRIVAL_REQUEST);

        rig.now++;
        assert_int_equal(request(&rig, 2, 0, ERROR_NONE), ARRIVAL_STRAY);
        assert_null(rig.epoch.key);

        rig.now += 30 * USEC_PER_DAY;
        assert_int_equal(device_rig_connect(&rig), ARRIVAL_HELLO);
        assert_memory_not_equal(&first, &rig.epoch_key, POINT_SIZE);
        assert_int_equal(request(&rig, 1, 0, ERROR_NONE), ARRIVAL_REQUEST);
}

static void test_each_number_is_taken_once_in_whatever_order(void **state) {
        _cleanup_rig_ DeviceRig rig;
        bool was_taken[4000] = { true };
        uint64_t seed = 1, highest = 0;

        device_rig_init(&rig);
        assert_int_equal(device_rig_connect(&rig), ARRIVAL_HELLO);
        for (int i = 0; i < 300; i++) {
                uint64_t top = highest + (i % 50 == 49 ? 150 : 8),
                         n = top - roll(&seed, MIN(top + 1, UINT64_C(80)));
                bool is_new = !was_taken[n] && n + 64 > highest;

                rig.now += USEC_PER_SEC;
                assert_int_equal(request(&rig, n, 0, ERROR_NONE),
                                 is_new ? ARRIVAL_REQUEST : ARRIVAL_IGNORED);
                was_taken[n] = true;
                highest = MAX(highest, n);
        }
}

static void test_a_request_is_good_for_two_minutes_and_a_device_has_a_rate(void **state) {
        _cleanup_rig_ DeviceRig rig;
        uint64_t n = 0;

        device_rig_init(&rig);
        assert_int_equal(device_rig_connect(&rig), ARRIVAL_HELLO);
        (void) request(&rig, ++n, 2 * USEC_PER_MINUTE, ERROR_NONE);
        (void) request(&rig, ++n, 2 * USEC_PER_MINUTE + USEC_PER_MSEC, ERROR_TOKEN_REFUSED);
        while (n < 29)
                (void) request(&rig, ++n, 0, ERROR_NONE);
        (void) request(&rig, ++n, 0, ERROR_TOO_MANY_REQUESTS);
        assert_int_equal(device_rig_connect(&rig), ARRIVAL_IGNORED);

        /* The relay cannot bring a refused one again. */
        rig.now += USEC_PER_SEC;
        assert_int_equal(request(&rig, n, 0, ERROR_NONE), ARRIVAL_IGNORED);
        (void) request(&rig, ++n, 0, ERROR_NONE);
        (void) request(&rig, ++n, 0, ERROR_TOO_MANY_REQUESTS);
}

static void test_a_link_expires(void **state) {
        _cleanup_json_ Json *message = device_message("pair");
        _cleanup_buffer_ Buffer envelope = {};
        PairingLink link = { key_random(), 1000 };
        _cleanup_rig_ DeviceRig rig;
        Error error;
        Pin pin;

        device_rig_init(&rig);
        json_set_base64url(message, "secret", KEY_BYTES(link.secret));
        device_rig_seal_pair(&rig, bytes_from_string(json_format(message)), &envelope);
        assert_true(pairing_link_redeem(&link, rig.identity, buffer_bytes(&envelope), 1000, &pin, &error) <
                    0);
        assert_code(error.code, ERROR_TOKEN_REFUSED);
        assert_int_equal(
                pairing_link_redeem(&link, rig.identity, buffer_bytes(&envelope), 999, &pin, &error), 0);
}

static void test_a_pin_file_with_any_byte_changed_or_cut_off_is_refused(void **state) {
        _cleanup_(pins_done) Pins read = {};
        _cleanup_rig_ DeviceRig rig;

        device_rig_init(&rig);

        _cleanup_free_ char *text =
                pins_format(&(Pins) { .identity = rig.identity, .pins = { rig.pin }, .n = 1 });
        size_t size = strlen(text);

        for (size_t i = 0; i < size; i++) {
                assert_true(pins_parse(BYTES(text, i), &read) < 0);
                text[i] ^= 1;
                assert_true(pins_parse(BYTES(text, size), &read) < 0);
                text[i] ^= 1;
        }
        assert_int_equal(pins_parse(BYTES(text, size), &read), 0);

        _cleanup_free_ char *again = pins_format(&read);
        assert_string_equal(again, text);
}

static void test_an_origin_is_written_as_a_browser_does(void **state) {
        static const char *const cases[][2] = {
                { " HTTPS://Relay.Example:443/\r\n", "https://relay.example" },
                { "relay.example:7443", "https://relay.example:7443" },
                { "https://[::1]:8", "https://[::1]:8" },
                { "http://relay.example" },
                { "https://relay.example/owner/" },
                { "https://a\nb" },
                { "" },
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                char origin[ORIGIN_SIZE];

                assert_string_equal(origin_normalize(cases[i][0], origin) < 0 ? "" : origin,
                                    strempty(cases[i][1]));
        }
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_the_epoch_key_is_deleted_after_a_day_and_a_device_gets_the_next),
                cmocka_unit_test(test_each_number_is_taken_once_in_whatever_order),
                cmocka_unit_test(test_a_request_is_good_for_two_minutes_and_a_device_has_a_rate),
                cmocka_unit_test(test_a_link_expires),
                cmocka_unit_test(test_a_pin_file_with_any_byte_changed_or_cut_off_is_refused),
                cmocka_unit_test(test_an_origin_is_written_as_a_browser_does),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

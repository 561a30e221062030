#include "nfltrctl/share.h"
#include "base/fs.h"
#include "base/parse.h"
#include "base/text.h"
#include "nfltrctl/foreground.h"
#include "nfltrctl/verbs.h"

#define DEFAULT_LIFETIME USEC_PER_DAY
/* The relay does not slow down whoever guesses. */
#define SECRET_SIZE_MIN 12
#define SECRET_SIZE_MAX 512
#define RETRY_DELAY (500 * USEC_PER_MSEC)

static bool has_control(const char *text) {
        while ((uint8_t) *text >= ' ' && *text != '\x7f')
                text++;
        return *text != '\0';
}

static int read_secret(const char *path, char **ret, Error *error) {
        _cleanup_buffer_ Buffer file = {};

        int r = streq(path, "-") ? read_all(STDIN_FILENO, KIB, &file) : read_file(path, KIB, &file);
        if (r < 0)
                return negative(
                        error_set_full(error, ERROR_INVALID_ARGUMENT, r, "Cannot read %s: %m.", path));

        Bytes secret = text_trim(buffer_bytes(&file));

        *ret = xstrndup((const char *) secret.data, secret.size);
        if (secret.size < SECRET_SIZE_MIN || secret.size > SECRET_SIZE_MAX || strlen(*ret) != secret.size ||
            !text_is_utf8(secret) || has_control(*ret))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "A secret is one line of UTF-8 text, of %d to %d bytes. Without "
                                 "--secret-file, one is made for you.",
                                 SECRET_SIZE_MIN, SECRET_SIZE_MAX);
        return 0;
}

/* @made gets the secret if the user has yet to learn it. */
static int add_credential(const Cli *cli, Json *request, char made[static RANDOM_ID_SIZE], Error *error) {
        const char *user = cli_option(cli, "basic"), *path = cli_option(cli, "secret-file");
        bool is_bearer = cli_option(cli, "bearer");
        _cleanup_free_ char *secret = NULL;

        if (!user && !is_bearer && !path)
                return 0;
        if (!user == !is_bearer)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Give either --bearer or --basic USER.");
        if (user && (isempty(user) || strchr(user, ':') || has_control(user)))
                return error_set(
                        error, ERROR_INVALID_ARGUMENT,
                        "--basic takes only a user name, since anyone can see a command's arguments. "
                        "The password is made for you, or read from --secret-file.");
        if (path && read_secret(path, &secret, error) < 0)
                return -EINVAL;
        if (!path)
                random_id_make(made);

        _cleanup_free_ char *credential =
                xasprintf("%s%s%s", strempty(user), user ? ":" : "", secret ?: made);

        json_set_string(request, user ? "basic" : "bearer", credential);
        return 0;
}

static Json *request_new(const Cli *cli) {
        Json *request = json_new_object(),
             *allowed = json_set(request, "allowed_addresses", json_new_array());
        _cleanup_free_ char *target = with_absolute_path(*cli->operands);
        char id[RANDOM_ID_SIZE];

        random_id_make(id);
        json_set_string(request, "request_id", id);
        json_set(request, "target", json_new_text(bytes_from_string(target)));
        json_set_bool(request, "passthrough", cli_option(cli, "passthrough"));
        json_set_bool(request, "keep_host", cli_option(cli, "keep-host"));
        STRV_FOREACH(option, cli->options) {
                const char *range = startswith(*option, "allow-address=");

                if (range)
                        json_append(allowed, json_new_text(text_trim(bytes_from_string(range))));
        }
        return request;
}

static void print_share(const Cli *cli, Json *share, const char *made, usec_t lifetime) {
        _cleanup_free_ char *duration = format_duration(lifetime);
        const char *user = cli_option(cli, "basic");

        keep_output_private();
        if (cli->json) {
                json_set_string(share, "secret", made);
                return print_json(share);
        }

        print_text(stdout, json_get_bytes(share, "url"));
        printf(isempty(made) ? "\n" : "\n%s\n", made);
        (void) fflush(stdout);
        if (!isempty(made))
                print_note("The second line is the %s%s. It is not shown again.",
                           user ? "password of " : "bearer token", strempty(user));
        if (json_get_string(share, "pin"))
                print_note("The relay has signed its certificate itself, so browsers will warn. For curl: "
                           "-k --pinnedpubkey sha256//%s",
                           json_get_string(share, "pin"));
        if (cli_option(cli, "persist"))
                print_note("Sharing %s for %s, or until `nfltrctl shares --remove %.8s`.",
                           json_get_string(share, "target"), duration, json_get_string(share, "name"));
        else
                print_note("Sharing %s for %s, or until Ctrl-C.", json_get_string(share, "target"),
                           duration);
}

typedef struct Sharing {
        const Cli *cli;
        Json *request;
        usec_t lifetime, expires_at;
        char made[RANDOM_ID_SIZE];
        bool is_announced;
} Sharing;

static int call_daemon(Client *member, Sharing *s, sd_bus_message **ret, Error *error) {
        usec_t left = s->is_announced ? usec_until(s->expires_at, steady_now()) : s->lifetime;

        if (left < USEC_PER_MSEC)
                return error_set(error, ERROR_TUNNEL_CLOSED, "The share has expired.");

        json_set_unsigned(s->request, "lifetime_ms", left / USEC_PER_MSEC);
        _cleanup_free_ char *text = json_format_for_bus(s->request);

        return client_call(member, SHARES_METHOD(cli_option(s->cli, "persist") ? "StoreShare" : "Share"),
                           ret, error, "s", text);
}

/* A daemon that has restarted gives the same request the same name, once it has reached its relay. */
static int request_share(Client *member, void *userdata, Error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_json_ Json *share = NULL;
        Sharing *s = userdata;
        int r;

        while ((r = call_daemon(member, s, &reply, error)) < 0 && s->is_announced &&
               error->code != ERROR_DAEMON_UNREACHABLE && steady_now() < s->expires_at &&
               (error_info(error->code)->flags & RETRYABLE))
                (void) usleep(RETRY_DELAY);
        if (r < 0 || (r = reply_to_json(reply, &share, error)) < 0)
                return r;

        if (!EXCHANGE(s->is_announced, true))
                print_share(s->cli, share, s->made, s->lifetime);
        return cli_option(s->cli, "persist") ? 0 : reply_take_fd(reply, error);
}

static int run_share(const Cli *cli, Error *error) {
        _cleanup_json_ Json *request = request_new(cli);
        const char *expires = cli_option(cli, "expires");
        _cleanup_client_ Client member = {};
        Sharing s = { cli, request, DEFAULT_LIFETIME };
        int r;

        if (expires && (parse_duration(expires, &s.lifetime) < 0 || s.lifetime < USEC_PER_MSEC))
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "--expires takes a duration of up to 365 days, such as 30m or 7d.");
        if ((r = add_credential(cli, request, s.made, error)) < 0 ||
            (r = foreground_open(&member, cli, &hub_service, error)) < 0)
                return r;

        s.expires_at = steady_now() + s.lifetime;
        if (cli_option(cli, "persist"))
                return request_share(&member, &s, error);

        r = foreground_hold(cli, &member, request_share, &s, error);
        if (r < 0 && !(s.is_announced && usec_until(s.expires_at, steady_now()) < USEC_PER_MSEC))
                return r;

        print_note("The share has expired.");
        return 0;
}

const Verb verb_share = {
        "share",
        "PORT|HOST:PORT|unix:PATH",
        "Give a local web server a public HTTPS address",
        run_share,
        1,
        1,
        OPTIONS({ "expires", "DURATION", "End it after this long (24h)" }, PERSIST_OPTION,
                { "bearer", NULL, "Require a bearer token" },
                { "basic", "USER", "Require this user name and a password" },
                { "secret-file", "FILE|-", "Read the token or password rather than make one" },
                { "allow-address", "CIDR", "Let only these addresses in; repeats" },
                { "keep-host", NULL, "Send the public name as Host, not the server's own" },
                { "passthrough", NULL, "The server speaks TLS itself, and the relay reads nothing" },
                AS_OPTION),
        .details =
                "It prints the URL, and on a second line any secret that it has made. Whoever has the URL\n"
                "can reach the server, unless an option restricts that.\n\n"
                "  nfltrctl share 5173\n"
                "  nfltrctl share 8080 --basic reviewer --expires 7d --persist\n",
};

#include <inttypes.h>
#include <netdb.h>
#include <pwd.h>
#include <sys/statvfs.h>

#include "base/node-config.h"
#include "base/parse.h"
#include "nfltrctl/doctor-host.h"
#include "nfltrctl/units.h"

#define CONNECT_TIMEOUT_SEC 5
#define FREE_BYTES_MIN (64 * MIB)
#define FREE_INODES_MIN 1000

bool check_units(Json *findings, const Layout *layout, const char *daemon) {
        bool is_user = layout->scope == SCOPE_USER;

        if (layout->scope == SCOPE_DIRECTORY)
                return true;

        _cleanup_free_ char *unit = xasprintf("nfltr-%s.service", daemon),
                            *query = xasprintf("is-enabled %s", unit);
        _cleanup_free_ char *remedy = xasprintf(
                "Run `%s enable --now %s`. If it fails, `journalctl%s -eu %s` says why.",
                is_user ? "systemctl --user" : "sudo systemctl", unit, is_user ? " --user" : "", unit);
        bool is_active = units_is_active(layout, unit);
        Error ignored;

        if (!is_active)
                findings_add(findings, "units", HEALTH_FAILED, remedy, "%s is not running.", unit);
        else if (units_control(layout, query, &ignored) < 0)
                findings_add(findings, "units", HEALTH_FAILED, remedy, "%s will not start at boot.", unit);
        else
                findings_add(findings, "units", HEALTH_OK, NULL, "%s is running and enabled.", unit);
        return is_active;
}

void check_lingering(Json *findings, const Layout *layout) {
        const struct passwd *user = layout->scope == SCOPE_USER ? getpwuid(getuid()) : NULL;

        if (!user)
                return;

        _cleanup_free_ char *mark = xasprintf("/var/lib/systemd/linger/%s", user->pw_name),
                            *remedy = xasprintf("Run `sudo loginctl enable-linger %s`.", user->pw_name);
        bool lingers = access(mark, F_OK) >= 0;

        findings_add(findings, "lingering", lingers ? HEALTH_OK : HEALTH_FAILED, remedy,
                     "It %s when you log out.", lingers ? "keeps running" : "stops");
}

static uint64_t least_free(const char *daemon, uint64_t keep_free, uint64_t total) {
        return streq(daemon, "node") ?
                       node_config_keep_free(&(NodeConfig) { .keep_free = keep_free }, total) :
                       MIN(FREE_BYTES_MIN, total / 20);
}

void check_disk(Json *findings, const Layout *layout, const char *daemon, uint64_t keep_free) {
        _cleanup_free_ char *path = layout_state_path(layout, daemon);
        struct statvfs disk;

        if (statvfs(path, &disk) < 0)
                return findings_add(findings, "disk", HEALTH_WARNING, "Start the daemon, or use sudo.",
                                    "Cannot look at %s: %m.", path);

        uint64_t available = (uint64_t) disk.f_bavail * disk.f_frsize,
                 least = least_free(daemon, keep_free, (uint64_t) disk.f_blocks * disk.f_frsize);

        if (disk.f_flag & ST_RDONLY)
                findings_add(findings, "disk", HEALTH_FAILED,
                             "See `journalctl -k`, and mount it for writing.", "%s is read-only.", path);
        else if (disk.f_files > 0 && disk.f_favail < MIN(FREE_INODES_MIN, disk.f_files / 20))
                findings_add(findings, "disk", HEALTH_FAILED, "Delete some files on that file system.",
                             "%s is out of inodes.", path);
        else if (available < least)
                findings_add(findings, "disk", HEALTH_FAILED,
                             streq(daemon, "node") ?
                                     "Free some space there, or lower KeepFree= in node.conf." :
                                     "Free some space there.",
                             "%s has %" PRIu64 " MiB free, and needs %" PRIu64 " MiB.", path,
                             available / MIB, (least + MIB - 1) / MIB);
        else
                findings_add(findings, "disk", HEALTH_OK, NULL, "%s has %.1f GiB free.", path,
                             (double) available / MIB / KIB);
}

/* Returns NULL, or why not. */
static const char *try_connecting(const char *host, uint16_t port) {
        _cleanup_free_ char *service = xasprintf("%u", port);
        struct addrinfo *addresses;

        int r = getaddrinfo(host, service, &(struct addrinfo) { .ai_socktype = SOCK_STREAM }, &addresses);
        if (r != 0)
                return gai_strerror(r);

        r = -ENOENT;
        for (const struct addrinfo *a = addresses; a && r < 0; a = a->ai_next) {
                _cleanup_close_ int fd = socket(a->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

                (void) setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval) { CONNECT_TIMEOUT_SEC },
                                  sizeof(struct timeval));
                r = errno_result(connect(fd, a->ai_addr, a->ai_addrlen));
        }
        freeaddrinfo(addresses);
        return r < 0 ? strerror(r == -EINPROGRESS ? ETIMEDOUT : -r) : NULL;
}

void check_relay_address(Json *findings, const char *address) {
        _cleanup_free_ char *host = NULL;
        uint16_t port = RELAY_PORT;

        if (!address || parse_address(address, &host, &port) < 0)
                return findings_add(findings, "relay", HEALTH_FAILED,
                                    "Run `nfltrctl relay init --address HOST`.",
                                    "It has no address to put into tokens.");

        const char *problem = try_connecting(host, port);
        if (problem)
                findings_add(findings, "relay", HEALTH_FAILED,
                             "Check DNS and the firewall, and that Address= in relay.conf has the port of "
                             "nfltr-relay.socket.",
                             "Cannot connect to %s from here: %s.", address, problem);
        else
                findings_add(findings, "relay", HEALTH_OK, NULL, "%s takes connections from here.", address);
}

#include "base/reload.h"
#include "base/log.h"
#include "base/parse.h"

#define ANSWER_TIMEOUT_SECONDS 60

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
        Daemon *d = userdata;
        Error error;

        int r = d->on_reload(d->userdata, &error);
        if (r < 0)
                log_record(RECORD(RELOAD_FAILED), "Keeping the old configuration. %s", error.message);
        else
                log_record(RECORD(RELOADED), "Reloaded the configuration.");

        if (info->ssi_code == SI_QUEUE && (int) info->ssi_signo == SIGNAL_RELOAD)
                (void) sigqueue((pid_t) info->ssi_pid, SIGNAL_RELOAD,
                                (union sigval) { .sival_int = r >= 0 });
        return 0;
}

int reload_listen(Daemon *daemon) {
        for (const int *number = (const int[]) { SIGHUP, SIGNAL_RELOAD, 0 }; *number; number++) {
                _cleanup_(sd_event_source_unrefp) sd_event_source *source = NULL;
                int r;

                /* Ahead of any request that was made after the signal was sent. */
                if ((r = sd_event_add_signal(daemon->event, &source, *number, on_signal, daemon)) < 0 ||
                    (r = sd_event_source_set_priority(source, SD_EVENT_PRIORITY_IMPORTANT)) < 0 ||
                    (r = sd_event_source_set_floating(source, true)) < 0)
                        return r;
        }
        return 0;
}

int reload_request(const char *pid, Error *error) {
        uint64_t number;
        siginfo_t answer;
        sigset_t mask;

        if (parse_unsigned(pid, 1, INT32_MAX, &number) < 0)
                return error_set(error, ERROR_INVALID_ARGUMENT, "--reload takes the daemon's process id.");

        sigemptyset(&mask);
        sigaddset(&mask, SIGNAL_RELOAD);
        sigprocmask(SIG_BLOCK, &mask, NULL);
        if (sigqueue((pid_t) number, SIGNAL_RELOAD, (union sigval) {}) < 0 ||
            sigtimedwait(&mask, &answer, &(struct timespec) { ANSWER_TIMEOUT_SECONDS }) < 0)
                return error_set_errno(error, errno, "The daemon does not answer: %m. Restart it.");
        if (!answer.si_int)
                return error_set(error, ERROR_INVALID_ARGUMENT, "Not reloaded. The daemon has logged why.");
        return 0;
}

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/network.h"
#include "base/proto.h"
#include "base/repository.h"
#include "git/checkout.h"
#include "git/mirror.h"
#include "git/operations.h"

#define REQUEST_SIZE_MAX (4 * MIB)

static void kill_own_group(int signal_number) {
        (void) kill(0, SIGKILL);
}

/* A node that restarts does the work again, and must not race what it left behind. */
static void end_with_node(void) {
        if (getpgrp() == getpid() && signal(SIGTERM, kill_own_group) != SIG_ERR)
                (void) prctl(PR_SET_PDEATHSIG, SIGTERM);
}

static void set_up_environment(void) {
        /* Whatever started the node may have been inside a repository. */
        static const char *const unwanted[] = { "GIT_DIR",
                                                "GIT_WORK_TREE",
                                                "GIT_COMMON_DIR",
                                                "GIT_INDEX_FILE",
                                                "GIT_NAMESPACE",
                                                "GIT_OBJECT_DIRECTORY",
                                                "GIT_ALTERNATE_OBJECT_DIRECTORIES" };

        for (size_t i = 0; i < ELEMENTSOF(unwanted); i++)
                unsetenv(unwanted[i]);
        setenv("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file", true);
        setenv("GIT_NO_REPLACE_OBJECTS", "1", true);

        /* Nobody is there to answer git, ssh or a credential manager. */
        setenv("GIT_TERMINAL_PROMPT", "0", true);
        setenv("GIT_ASKPASS", "", false);
        setenv("SSH_ASKPASS", "false", true);
        setenv("SSH_ASKPASS_REQUIRE", "force", true);
        setenv("GCM_INTERACTIVE", "never", true);

        /* Agents read the mirror as another user. */
        umask(022);
}

static int follow_network_config(Error *error) {
        _cleanup_network_ NetworkConfig config = {};
        _cleanup_strv_ char **variables = NULL;
        _cleanup_buffer_ Buffer bundle = {};
        _cleanup_free_ char *path = NULL;
        int r;

        if ((r = network_config_load(&config, error)) < 0 ||
            (r = network_read_ca_bundle(&config, &bundle, error)) < 0)
                return r;

        if (bundle.size > 0) {
                /* It stays open for as long as git may run, and leaves nothing to clean up. */
                int fd = errno_result(memfd_create("certificates", MFD_CLOEXEC));

                if ((r = fd) < 0 || (r = write_all(fd, buffer_bytes(&bundle))) < 0)
                        return error_set_errno(error, r, "Cannot hand git the CAs: %m");
                path = xasprintf("/proc/%d/fd/%d", getpid(), fd);
        }

        network_add_environment(&config, path, &variables);
        STRV_FOREACH(variable, variables) {
                char *value = *variable;
                const char *name = strsep(&value, "=");

                setenv(name, value, true);
        }
        return 0;
}

static int run(const Git__Request *request, Outcome *outcome, Error *error) {
        if (request->operation == GIT__OPERATION__OPERATION_INSPECT) {
                _cleanup_git_ Git checkout = checkout_git(request->url);

                outcome->name = git_checkout_name(&checkout);
                return 0;
        }

        if (!isempty(request->url) && request->url[0] != '/' &&
            !(outcome->name = repository_name(request->url)))
                return error_set(error, ERROR_REPOSITORY_NOT_ALLOWED, "'%s' is not a repository's address.",
                                 request->url);
        if (follow_network_config(error) < 0)
                return -EINVAL;
        if (request->operation == GIT__OPERATION__OPERATION_CHECK_REPOSITORY)
                return check_repository(request, error);
        if (request->operation == GIT__OPERATION__OPERATION_CHECK_CREDENTIAL)
                return check_credential(request, error);
        if (isempty(request->mirror))
                return error_set(error, ERROR_INTERNAL, "The request names no mirror.");
        if (request->operation == GIT__OPERATION__OPERATION_PREPARE)
                return prepare(request, outcome, error);
        if (request->operation == GIT__OPERATION__OPERATION_PUSH)
                return push(request, error);
        return error_set(error, ERROR_INTERNAL, "nfltr-git does not know the operation. Restart the node.");
}

int main(int argc, char **argv) {
        _cleanup_buffer_ Buffer input = {}, output = {};
        _cleanup_proto_ Git__Request *request = NULL;
        Git__Reply reply = GIT__REPLY__INIT;
        Outcome outcome = {};
        Error error = {};

        if (argc <= 2 && (!argv[1] || argv[1][0] == '/') &&
            read_all(STDIN_FILENO, REQUEST_SIZE_MAX, &input) >= 0)
                request = proto_unpack(&git__request__descriptor, buffer_bytes(&input));
        if (!request) {
                fputs("nfltr-git is run by nfltr-node, with a request on standard input.\n", stderr);
                return EXIT_FAILURE;
        }

        network_set_directory(argv[1]);
        end_with_node();
        set_up_environment();
        if (run(request, &outcome, &error) < 0) {
                if (request->operation == GIT__OPERATION__OPERATION_PUSH)
                        error.code = ERROR_ARTIFACTS_FAILED;
                else if (error.code != ERROR_REPOSITORY_NOT_ALLOWED &&
                         request->operation != GIT__OPERATION__OPERATION_CHECK_CREDENTIAL)
                        error.code = ERROR_WORKSPACE_FAILED;
                reply.reason = (char *) error_name(error.code);
                reply.error = error.message;
        } else {
                reply.name = (char *) strempty(outcome.name);
                reply.commit = (char *) strempty(outcome.commit);
                reply.missing_tips = outcome.missing_tips;
                reply.n_missing_tips = strv_length(outcome.missing_tips);
        }
        reply.disk_bytes = disk_usage(request->mirror);
        proto_pack(&output, &reply);

        free(outcome.name);
        free(outcome.commit);
        strv_free(outcome.missing_tips);
        return write_all(STDOUT_FILENO, buffer_bytes(&output)) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

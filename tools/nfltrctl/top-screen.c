/* nfltr-top: the live view of `nfltrctl top`. */

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>

#include "nfltrctl/fleet-tables.h"
#include "nfltrctl/top.h"
#include "nfltrctl/verbs.h"

#define REFRESH_MS 1000
/* No key is read meanwhile. */
#define CALL_TIMEOUT (2 * USEC_PER_SEC)
/* The summary, the footer, and a blank line and headings for each table. */
#define FIXED_LINES 6

typedef struct Top {
        Client hub;
        Json *overview;
        Window nodes, agents;
        bool scrolls_nodes;
        /* Why the overview is stale, if it is. */
        Error problem;
} Top;

static attr_t attributes[_STYLE_MAX] = { [STYLE_HEADING] = A_BOLD, [STYLE_FAINT] = A_DIM };

static void set_up_colours(void) {
        static const short colours[_STYLE_MAX] = { [STYLE_GOOD] = COLOR_GREEN,
                                                   [STYLE_BUSY] = COLOR_CYAN,
                                                   [STYLE_WARNING] = COLOR_YELLOW,
                                                   [STYLE_BAD] = COLOR_RED };

        if (!terminal_has_colour(stdout) || !has_colors() || start_color() == ERR)
                return;

        short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
        for (Style style = STYLE_GOOD; style < _STYLE_MAX; style++)
                if (init_pair((short) style, colours[style], background) == OK)
                        attributes[style] = COLOR_PAIR(style);
}

static void pen_screen(Style style, const char *text) {
        attrset(attributes[style]);
        addstr(text);
}

static uint32_t count_nodes(const Top *t) {
        return json_get_unsigned(t->overview, "nodes_known");
}

static void clamp(Window *window, uint32_t size, uint32_t n_rows) {
        *window = (Window) { MIN(window->first, n_rows - MIN(size, n_rows)), size };
}

/* The table that scrolls gets two thirds of the screen, and more if the other has no use for it. Returns
 * whether other rows are to be shown now. */
static bool arrange(Top *t) {
        uint32_t room = MAX(LINES - FIXED_LINES, 1), n_agents = overview_count_agents(t->overview);
        uint32_t share = MAX(t->scrolls_nodes ? room - room / 3 : room / 3, room - MIN(room, n_agents));
        Window before[] = { t->nodes, t->agents };

        clamp(&t->nodes, MIN(count_nodes(t), share), count_nodes(t));
        clamp(&t->agents, room - t->nodes.size, n_agents);
        return memcmp(before, (Window[]) { t->nodes, t->agents }, sizeof(before)) != 0;
}

static int fetch(Top *t) {
        Json *overview;

        int r = overview_fetch(&t->hub, t->nodes, t->agents, &overview, &t->problem);
        if (r >= 0) {
                json_object_put(EXCHANGE(t->overview, overview));
                t->problem = (Error) {};
        }
        return r;
}

static void draw_footer(const Top *t, size_t width) {
        const char *problem = t->problem.code ? t->problem.message : overview_problem(t->overview);
        uint32_t n = t->scrolls_nodes ? count_nodes(t) : overview_count_agents(t->overview);
        Window window = t->scrolls_nodes ? t->nodes : t->agents;
        _cleanup_free_ char *text =
                problem ? xasprintf("%s%s", t->problem.code ? "Waiting for the hub. " : "", problem) :
                          xasprintf("%s %u-%u of %u   Arrows: scroll   Tab: %s   q: quit",
                                    t->scrolls_nodes ? "Nodes" : "Agents", MIN(window.first + 1, n),
                                    MIN(window.first + window.size, n), n,
                                    t->scrolls_nodes ? "agents" : "nodes");
        _cleanup_free_ char *line = text_fit(text, width);

        move(LINES - 1, 0);
        clrtoeol();
        pen_screen(problem ? STYLE_BAD : STYLE_FAINT, line);
}

static void draw(const Top *t) {
        /* After a full line, curses would take the newline for an empty one. */
        size_t width = COLS - 1;

        erase();
        overview_draw_summary(t->overview, width, pen_screen);
        addch('\n');
        draw_nodes(json_get(t->overview, "nodes"), width, pen_screen);
        addch('\n');
        draw_agents(json_get(t->overview, "agents"), true, width, pen_screen);
        draw_footer(t, width);
        refresh();
}

static void take_key(Top *t, int key) {
        Window *w = t->scrolls_nodes ? &t->nodes : &t->agents;

        if (key == '\t')
                t->scrolls_nodes = !t->scrolls_nodes;
        else if (key == KEY_UP || key == KEY_PPAGE)
                w->first -= MIN(w->first, key == KEY_UP ? 1 : w->size);
        else if (key == KEY_DOWN || key == KEY_NPAGE)
                w->first += key == KEY_DOWN ? 1 : w->size;
        else if (key == KEY_HOME || key == KEY_END)
                w->first = key == KEY_HOME ? 0 : INT32_MAX;
}

static bool has_hung_up(void) {
        return poll(&(struct pollfd) { STDIN_FILENO }, 1, 0) > 0;
}

/* curses handles SIGINT, SIGTERM, SIGTSTP and SIGWINCH, and puts the terminal back for each. */
static void watch(Top *t) {
        while (!has_hung_up()) {
                (void) arrange(t);
                if (fetch(t) >= 0 && arrange(t))
                        (void) fetch(t);
                draw(t);

                /* Keys that have piled up cost one call together. */
                timeout(REFRESH_MS);
                for (int key; (key = getch()) != ERR; timeout(0)) {
                        if (key == 'q' || key == 'Q')
                                return;
                        take_key(t, key);
                }
        }
}

static void top_done(Top *t) {
        client_done(&t->hub);
        json_object_put(t->overview);
}

static int run(const Cli *cli, Error *error) {
        _cleanup_(top_done) Top top = {};
        int r;

        /* The first call may ask for a password, or fail for good. */
        if ((r = client_open(&top.hub, cli, &hub_service, error)) < 0 ||
            (r = overview_fetch(&top.hub, top.nodes, top.agents, &top.overview, error)) < 0)
                return r;
        top.hub.patience = 0;
        top.hub.call_timeout = CALL_TIMEOUT;

        if (!setlocale(LC_CTYPE, "") || !streq(nl_langinfo(CODESET), "UTF-8"))
                (void) setlocale(LC_CTYPE, "C.UTF-8");

        /* Any terminal that is too new for this machine's terminfo can do what a VT100 does. */
        SCREEN *screen = newterm(NULL, stdout, stdin) ?: newterm("vt100", stdout, stdin);
        if (!screen)
                return error_set(error, ERROR_INVALID_ARGUMENT,
                                 "This machine knows no such terminal. Set TERM, or use --once.");

        cbreak();
        noecho();
        keypad(stdscr, true);
        curs_set(0);
        set_up_colours();
        watch(&top);
        endwin();
        return 0;
}

int main(int argc, char **argv) {
        return cli_main(argc, argv, (const Verb *[]) { &verb_top, NULL }, run);
}

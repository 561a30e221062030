#include "nfltrctl/table.h"

#define GAP 2

static char *const *row_at(const Table *t, size_t row) {
        return (char *const *) t->cells.memory + row * t->n_columns;
}

static size_t count_rows(const Table *t) {
        return t->cells.size / sizeof(char *) / t->n_columns;
}

Table table_new(const Column *columns) {
        const char *headings[COLUMNS_MAX] = {};
        Table t = { columns };

        for (; columns[t.n_columns].heading; t.n_columns++)
                headings[t.n_columns] = columns[t.n_columns].heading;
        table_add(&t, headings);
        return t;
}

void table_done(Table *t) {
        for (size_t i = 0; i < t->cells.size / sizeof(char *); i++)
                free(row_at(t, 0)[i]);
        buffer_done(&t->cells);
}

void table_add(Table *t, const char *const *cells) {
        for (size_t i = 0; i < t->n_columns; i++)
                buffer_append(&t->cells,
                              BYTES(&(char *) { text_fit(strempty(cells[i]), SIZE_MAX) }, sizeof(char *)));
}

static size_t least_width(const Table *t, const size_t *widths, size_t i) {
        return MIN(widths[i], t->columns[i].width_min ?: SIZE_MAX);
}

static size_t line_width(const Table *t, const size_t *widths, bool is_squeezed) {
        size_t total = 0;

        for (size_t i = 0; i < t->n_columns; i++)
                if (widths[i] > 0)
                        total += (total > 0 ? GAP : 0) +
                                 (is_squeezed ? least_width(t, widths, i) : widths[i]);
        return total;
}

static void measure(const Table *t, size_t *widths) {
        for (size_t i = 0; i < t->n_columns; i++) {
                for (size_t row = 1; row < count_rows(t); row++)
                        widths[i] = MAX(widths[i], text_width(row_at(t, row)[i]));
                if (widths[i] > 0 || !t->columns[i].is_optional)
                        widths[i] = MAX(widths[i], text_width(t->columns[i].heading));
        }
}

static void drop_columns(const Table *t, size_t *widths, size_t width) {
        for (unsigned level = COLUMNS_MAX; level > 0; level--)
                for (size_t i = 0; i < t->n_columns; i++)
                        if (t->columns[i].dispensability == level && line_width(t, widths, true) > width)
                                widths[i] = 0;
}

/* The widest gives way first. Once none can, the last ones do. */
static void squeeze_columns(const Table *t, size_t *widths, size_t width) {
        while (line_width(t, widths, false) > width) {
                size_t *widest = NULL, *last = widths;

                for (size_t i = 0; i < t->n_columns; i++) {
                        if (widths[i] > least_width(t, widths, i) && (!widest || widths[i] > *widest))
                                widest = &widths[i];
                        if (widths[i] > 0)
                                last = &widths[i];
                }
                (*(widest ?: last))--;
        }
}

static void draw_row(const Table *t, size_t row, const size_t *widths, Pen pen) {
        size_t n_spaces = 0;

        for (size_t i = 0; i < t->n_columns; i++) {
                const Column *column = &t->columns[i];
                const char *cell = row_at(t, row)[i];

                if (widths[i] == 0)
                        continue;

                _cleanup_free_ char *text = text_fit(isempty(cell) ? "-" : cell, widths[i]);
                size_t slack = widths[i] - text_width(text);
                _cleanup_free_ char *spaces =
                        xasprintf("%*s", (int) (n_spaces + (column->is_number ? slack : 0)), "");

                pen(STYLE_PLAIN, spaces);
                if (row == 0 || isempty(cell))
                        pen(row == 0 ? STYLE_HEADING : STYLE_FAINT, text);
                else
                        pen(column->is_state ? style_of_state(cell) : STYLE_PLAIN, text);
                n_spaces = GAP + (column->is_number ? 0 : slack);
        }
        pen(STYLE_PLAIN, "\n");
}

void table_draw(const Table *t, size_t width, Pen pen) {
        size_t widths[COLUMNS_MAX] = {};

        measure(t, widths);
        drop_columns(t, widths, width);
        squeeze_columns(t, widths, width);
        for (size_t row = 0; row < count_rows(t); row++)
                draw_row(t, row, widths, pen);
}

void table_print(const Table *t, const Cli *cli, Json *result, const char *if_empty) {
        if (cli->json)
                print_json(result);
        else if (count_rows(t) == 1)
                print_note("%s", if_empty);
        else
                table_draw(t, terminal_width(stdout), pen_stdout);
}

void pen_stdout(Style style, const char *text) {
        print_styled(stdout, style, text);
}

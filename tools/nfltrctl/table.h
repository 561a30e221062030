#pragma once

#include "base/bytes.h"
#include "nfltrctl/cli.h"
#include "nfltrctl/terminal.h"

#define COLUMNS_MAX 12

/* A table of them ends with an empty entry. */
typedef struct Column {
        const char *heading;
        /* Where room is short it is cut down to this, if that is not 0. */
        size_t width_min;
        /* Where room is still short, the highest goes first. Those with 0 stay. */
        unsigned dispensability;
        bool is_number, is_state;
        /* It is left out if no row has anything in it. */
        bool is_optional;
} Column;

typedef struct Table {
        const Column *columns;
        size_t n_columns;
        /* Row after row, the headings first. */
        Buffer cells;
} Table;

/* Takes the output piece by piece: printable text, or "\n". */
typedef void (*Pen)(Style style, const char *text);

Table table_new(const Column *columns);
void table_done(Table *table);
/* One cell for each column: any text, or NULL. */
void table_add(Table *table, const char *const *cells);
/* No line takes more than @width columns. */
void table_draw(const Table *table, size_t width, Pen pen);

/* A verb's output: @result for --json, else the table, or the note @if_empty. */
void table_print(const Table *table, const Cli *cli, Json *result, const char *if_empty);
void pen_stdout(Style style, const char *text);

#pragma once

/* Prints nfltrctl(1) from the tables of verbs and options. */
void print_commands(void);

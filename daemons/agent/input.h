#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "worker.pb-c.h"

/* A task's input is a file. Only a model gets it with its prompt too, since a script would run it. */
int input_save(const Worker__Task *task, Error *error);
void input_add_variables(const Worker__Task *task, char ***environment);
void input_append_for_model(const Worker__Task *task, Buffer *prompt);

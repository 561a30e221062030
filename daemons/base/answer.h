#pragma once

#include "base/json.h"

/* How much of the end of an answer is searched for a result. */
#define RESULT_SIZE_MAX MIB

/* The JSON object that @answer is or ends in, with or without a code fence round it; else NULL. */
Json *answer_result(Bytes answer);
/* @rules is the constraint output_validation. */
int result_validate(Json *result, Json *rules, Error *error);

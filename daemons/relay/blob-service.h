#pragma once

#include "relay/api.h"

extern const ApiMethod blob_methods[];

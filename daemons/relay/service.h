#pragma once

#include "relay/manager.h"

/* The methods that take one message and give one. */
typedef struct UnaryMethod UnaryMethod;

const UnaryMethod *unary_method_find(const char *path);
bool unary_method_is_public(const UnaryMethod *method);
/* @account is that of the connection, if it has one. */
void unary_method_serve(const UnaryMethod *method, Manager *m, Call *call, const Key *key_hash,
                        const Account *account, const char *address);

#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include "base/bytes.h"

/* Appends everything up to the end of the file, or fails with -EFBIG past @size_max. */
int read_all(int fd, size_t size_max, Buffer *out);
int read_file(const char *path, size_t size_max, Buffer *out);
int write_all(int fd, Bytes data);
/* With the @flags and @mode of open(). */
int write_in_place(const char *path, Bytes data, int flags, mode_t mode);
/* Replaces @path atomically and durably. */
int write_file(const char *path, Bytes data, mode_t mode);

/* Like mkdir -p: @mode is for the last component, and its parents get 0755. */
int make_directory(const char *path, mode_t mode);
/* The names in it, sorted, without "." and "..". */
int list_directory(const char *path, char ***ret);
/* What follows @directory in @path, or NULL if @path lies outside it. */
const char *path_below(const char *directory, const char *path);
/* Opens the directory that holds @path. */
int open_dirname(const char *path, int flags);
/* Likewise, starting at @top. It follows no symbolic link and no "..", so
 * whoever made the directories on the way cannot lead it elsewhere. */
int open_parent(const char *top, const char *path, bool create);
/* Deletes a tree without following symbolic links or leaving its file system. It may be missing. */
int remove_tree(const char *path);

#pragma once

/* The relay's blob code is compiled with this before it, so that its system calls go to filesystem.c. */

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

int fs_open(const char *path, int flags, ...);
int fs_close(int fd);
ssize_t fs_pread(int fd, void *data, size_t size, off_t offset);
ssize_t fs_pwrite(int fd, const void *data, size_t size, off_t offset);
ssize_t fs_preadv2(int fd, const struct iovec *rooms, int n_rooms, off_t offset, int flags);
int fs_ftruncate(int fd, off_t size);
int fs_futimens(int fd, const struct timespec times[2]);
int fs_fsync(int fd);
int fs_fstatvfs(int fd, struct statvfs *ret);
int fs_fstatat(int directory, const char *name, struct stat *ret, int flags);
int fs_rename(const char *from, const char *to);
int fs_unlink(const char *path);
int fs_unlinkat(int directory, const char *name, int flags);
DIR *fs_opendir(const char *path);
struct dirent *fs_readdir(DIR *listing);
int fs_dirfd(DIR *listing);
int fs_closedir(DIR *listing);
int fs_make_directory(const char *path, mode_t mode);

#undef dirfd
#define open(...) fs_open(__VA_ARGS__)
#define close(...) fs_close(__VA_ARGS__)
#define pread(...) fs_pread(__VA_ARGS__)
#define pwrite(...) fs_pwrite(__VA_ARGS__)
#define preadv2(...) fs_preadv2(__VA_ARGS__)
#define ftruncate(...) fs_ftruncate(__VA_ARGS__)
#define futimens(...) fs_futimens(__VA_ARGS__)
#define fsync(...) fs_fsync(__VA_ARGS__)
#define fstatvfs(...) fs_fstatvfs(__VA_ARGS__)
#define fstatat(...) fs_fstatat(__VA_ARGS__)
#define rename(...) fs_rename(__VA_ARGS__)
#define unlink(...) fs_unlink(__VA_ARGS__)
#define unlinkat(...) fs_unlinkat(__VA_ARGS__)
#define opendir(...) fs_opendir(__VA_ARGS__)
#define readdir(...) fs_readdir(__VA_ARGS__)
#define dirfd(...) fs_dirfd(__VA_ARGS__)
#define closedir(...) fs_closedir(__VA_ARGS__)
#define make_directory(...) fs_make_directory(__VA_ARGS__)
/* No account is removed. */
#define remove_tree(...) absent_remove_tree(__VA_ARGS__)

#include "world.h"

/* The compiler must know that this returns here. */
#define daemon_die(error) host_give_up(error)

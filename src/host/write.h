#pragma once

#include <sys/uio.h>

/*
 * writev(), but that a pipe without a reader or a file at its limit gives only the errno. The
 * program must neither die of SIGPIPE or SIGXFSZ nor see them. It is no cancellation point.
 */
ssize_t write_without_signal(int fd, const struct iovec *parts, size_t count);

/*
 * The devices as NETLINK_RDMA lists them, for `rdma dev` and `rdma link`.
 *
 * The program gets a NETLINK_USERSOCK socket instead. A request for the kernel is answered on the
 * spot, by messages that the socket sends to itself, so only sendto() needs an interposer. Whatever
 * is sent in another way is refused by the kernel, after which libraries turn to sysfs.
 */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* These return as socket() and sendto() do. */
int netlink_open(int type);
ssize_t netlink_answer(int fd, const void *requests, size_t length);

/* Keeps errno, and asks the kernel only if this process has ever opened such a socket. */
bool netlink_owns(int fd);

/*
 * Keeps a socket's descriptor readable just while the socket has news, with few system calls.
 *
 * Whoever brings news to a quiet socket writes a byte to the far end. Whoever takes the last of it
 * reads the bytes back. There is no call while news keeps waiting, nor for a reader that spins: it
 * can ask that the next piece come without a byte. One word in the segment has the whole state.
 */
#pragma once

#include "socket/socket.h"

/* After each piece of news. If true, the caller follows with bell_ring(), or has the node do so. */
bool bell_is_needed(struct shared_socket *socket);
void bell_ring(struct shared_socket *socket, int far_end);
/* For the node: rings if there is news and nobody has, whatever a reader has asked for. */
void bell_repair(struct shared_socket *socket, int far_end);

/* Whether bell_settle() would have bytes to take. */
bool bell_is_set(const struct shared_socket *socket);

/* Asks for the next piece of news without a byte. False if another reader has. */
bool bell_hush(struct shared_socket *socket);
/* Ends that. True if a piece has come that way: the caller must take one, or call the node. */
bool bell_unhush(struct shared_socket *socket);

/* After taking news. These two return whether the node has to repair the bell. */
bool bell_settle(struct shared_socket *socket, int fd);
/* For a descriptor that is readable although there is no news. */
bool bell_silence(struct shared_socket *socket, int fd);

/*
 * The two ends are always on one machine, so they agree on things through memory that they share.
 * That costs no system call and does not touch what is being measured.
 */
#pragma once

#include "distance.h"
#include "meter.h"

#define MEETING_NOTE_SIZE 4096
#define MEETING_SPARE_SIZE (64 << 10)

/* @path is an empty file that both ends open. */
void meeting_open(const char *path);

void meeting_arrive(const struct end *end);
bool meeting_is_complete(const struct end *end);
/* Whether the other end has arrived, and we have not. */
bool meeting_is_awaited(const struct end *end);
/* Arrives, and waits for the other end. */
void meet(const struct end *end);
/* Meets, and swaps @note for the other end's. */
void meeting_swap(const struct end *end, void *note, size_t size);

/* The server sleeps until the client wakes it. */
void meeting_sleep(void);
void meeting_wake(void);

/* Both call it. The client gets the answer. */
enum distance meeting_distance(const struct end *end);

/* Zeroed memory of either end's, for a carrier to use. */
void *meeting_spare(bool of_client);

/* How far apart two CPUs are. A hypervisor moves virtual ones, between runs and during them. */
#pragma once

enum distance {
	DISTANCE_NEAR, /* they share a cache */
	DISTANCE_FAR,  /* on different dies or sockets */
	DISTANCES,
};

/* By the time that a cache line takes from one to the other. */
enum distance distance_between(int first_cpu, int second_cpu);

/* The same for two threads that are there already: each calls one of these, on the same @ball. */
enum distance distance_serve(_Atomic long *ball);
void distance_answer(_Atomic long *ball);

/* Confines the calling thread, and those that it starts. */
void move_to_cpu(int cpu);

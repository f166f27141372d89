/* How far apart two CPUs are. A hypervisor moves virtual ones, between runs and during them. */
#pragma once

enum distance {
	DISTANCE_NEAR, /* they share a cache */
	DISTANCE_FAR,  /* on different dies or sockets */
	DISTANCES,
};

/* By the time that a cache line takes from one to the other. */
enum distance distance_between(int first_cpu, int second_cpu);

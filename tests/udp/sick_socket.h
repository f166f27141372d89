/* Makes the link's sends fail as they do on an old kernel, or on a device that is slow. */
#pragma once

void sick_socket_fail(int error, int times);
int sick_socket_failures_left(void);

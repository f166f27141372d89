/* What verbatim costs a program that never uses RDMA. */
#pragma once

void report_start_up(void);
/* In a process that has the library preloaded. */
void report_calls(void);

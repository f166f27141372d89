/*
 * The invariant CRC of RoCEv2: Ethernet's CRC-32 over all of a packet that no router changes. It is
 * taken in steps, so that the headers and the pieces of the payload can stay where they are.
 *
 * Whoever calls these links the CMake target icrc, which brings in ISA-L.
 */
#pragma once

#include "base/base.h"

#define ICRC_SIZE 4

/* @envelope is the IPv4 or IPv6 header and the UDP header. @headers start with a whole BTH. */
uint32_t icrc_begin(const uint8_t *envelope, const uint8_t *headers, size_t size);
/* Takes in what follows: the payload, and its padding. */
uint32_t icrc_add(uint32_t crc, const void *bytes, size_t size);

void icrc_store(uint32_t crc, uint8_t trailer[ICRC_SIZE]);

/* Of a received packet, whose @size counts the ICRC at its end. */
bool icrc_is_right(const uint8_t *envelope, const uint8_t *packet, size_t size);

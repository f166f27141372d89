/* What the client's calls and the handlers of arriving messages share. Private to this folder. */
#pragma once

#include "cm/cm.h"

#define ROUND_TRIP (CM_PACKET_LIFETIME + 1)

/* With an ID and a PSN of its own. NULL if memory is short. */
struct cm_connection *connection_create(struct cm *cm, const struct cm_peer *peer);
void connection_free(struct cm_connection *connection);
struct cm_connection *connection_find(struct cm *cm, uint32_t local_id);

/* Sends its last message again. */
void connection_repeat(struct cm_connection *connection);

void connection_enter(struct cm_connection *connection, enum cm_state state);
void connection_wait(struct cm_connection *connection, uint64_t duration);
/* Nobody is going to answer. The connection may be gone afterwards. */
void connection_give_up(struct cm_connection *connection);
/* The connection may be gone afterwards. */
void connection_report(struct cm_connection *connection, enum cm_event event,
		       const struct cm_message *message);

/* The time that a QP should allow for an ACK, from the round trip and the responder's delay. */
uint8_t ack_timeout_for(uint8_t round_trip, uint8_t ack_delay);

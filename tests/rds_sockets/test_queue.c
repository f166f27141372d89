/* The shared queue against a model, through every wrap, jump and trim. */
#include "socket/queue.h"
#include "verbs/suite.h"

#include <errno.h>
#include <stdlib.h>

#define STEPS 60000

struct model {
	struct queue *queue;
	uint32_t lengths[STEPS];
	uint32_t pushed, taken, charge;
	unsigned seed;
};

static void push(struct model *model, uint32_t largest)
{
	uint32_t length = rand_r(&model->seed) % (largest + 1);
	struct record record = { .length = length, .charge = length, .cookie = model->pushed };
	struct reservation room, held;
	bool has_rival = rand_r(&model->seed) % 4 == 0 &&
			 !queue_reserve(model->queue, WRITER_PROGRAM, &record, &held);
	int error =
		queue_reserve(model->queue, rand_r(&model->seed) % 4 ? WRITER_PROGRAM : WRITER_NODE,
			      &record, &room);

	/* A writer that never finishes has written all over its room. */
	if (has_rival) {
		memset(held.payload, 0xff, length);
		queue_abandon(model->queue, &held);
	}
	if (error) {
		assert_int_equal(error, ENOBUFS);
		assert_true(model->charge > LARGEST_RING / 4);
		return;
	}
	memset(room.payload, (uint8_t)model->pushed, length);
	queue_publish(model->queue, &room);
	model->lengths[model->pushed++] = length;
	model->charge += length;
}

static void take(struct model *model)
{
	struct front front;

	assert_int_equal(queue_peek(model->queue, &front), model->taken < model->pushed);
	if (model->taken == model->pushed)
		return;

	const uint8_t *payload = front.payload;
	uint32_t length = model->lengths[model->taken];

	assert_int_equal(front.record.cookie, model->taken);
	assert_int_equal(front.record.length, length);
	if (length &&
	    (payload[0] != (uint8_t)model->taken || memcmp(payload, payload + 1, length - 1) != 0))
		fail_msg("message %u has been overwritten", model->taken);
	assert_true(queue_take(model->queue, &front));
	assert_false(queue_take(model->queue, &front));
	model->taken++;
	model->charge -= length;
}

static void run(unsigned seed, uint32_t largest, int steps)
{
	static struct model model;
	void *segment = mmap(NULL, SEGMENT_SIZE, PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int push_percent = 0;

	assert_ptr_not_equal(segment, MAP_FAILED);
	model = (struct model){ segment, .seed = seed };
	queue_init(model.queue, segment, seed % SEGMENT_QUEUES, false);
	for (int step = 0; step < steps; step++) {
		if (step % 200 == 0)
			push_percent = 5 + rand_r(&model.seed) % 80;
		if (rand_r(&model.seed) % 100 < push_percent)
			push(&model, largest >> rand_r(&model.seed) % 3);
		else
			take(&model);
		if (rand_r(&model.seed) % 100 == 0)
			queue_trim(model.queue);
		assert_int_equal(queue_load(model.queue).charge, model.charge);
		assert_int_equal(queue_load(model.queue).messages, model.pushed - model.taken);
	}
	munmap(segment, SEGMENT_SIZE);
}

static void the_queue_agrees_with_its_model(void **state)
{
	run(1, 100, STEPS);
	run(2, 3000, STEPS);
	run(3, 40000, STEPS / 10);
	run(4, 1 << 20, 800);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(the_queue_agrees_with_its_model) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}

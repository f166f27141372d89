#include "preload/verbs/buffer.h"

#include <malloc.h>
#include <unistd.h>

struct buffer {
	const struct ibv_pd *pd;
	void *memory;
	size_t size;
};

void *alloc_buf(struct ibv_pd *pd, size_t size, struct buffer **buffer) EXPORT_AS(ibv_alloc_buf);
void free_buf(struct buffer *buffer) EXPORT_AS(ibv_free_buf);
int export_buf(struct buffer *buffer) EXPORT_AS(ibv_export_buf_dmabuf_fd);

void *alloc_buf(struct ibv_pd *pd, size_t size, struct buffer **buffer)
{
	void *memory = memalign((size_t)getpagesize(), size);
	struct buffer *fresh = memory ? malloc(sizeof(*fresh)) : NULL;
	struct refusal why;

	if (!fresh) {
		free(memory);
		return verb_failed_null(refuse_out_of_memory(&why), &why,
					"ibv_alloc_buf(%zu bytes)", size);
	}
	*fresh = (struct buffer){ pd, memory, size };
	*buffer = fresh;
	return memory;
}

void free_buf(struct buffer *buffer)
{
	free(buffer->memory);
	free(buffer);
}

/* An answer rather than a failure: the buffer is ordinary memory. */
int export_buf(struct buffer *buffer)
{
	errno = ENODATA;
	return -1;
}

int buffer_check_range(const struct buffer *buffer, const struct ibv_pd *pd, const void *address,
		       size_t length, struct refusal *why)
{
	size_t offset = (uintptr_t)address - (uintptr_t)buffer->memory;

	if (pd != buffer->pd)
		return refuse(why, EINVAL, "the buffer was allocated on another PD");
	if (offset > buffer->size || length > buffer->size - offset)
		return refuse(why, EINVAL, "the range is not within the buffer's %zu bytes",
			      buffer->size);
	return 0;
}

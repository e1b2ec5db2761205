// A stand-in for libibverbs, with a card of each family on one fabric inside the
// process. It checks keys, domains and depths as a card would, and each card has
// the habits of its driver. The GID table has RoCE v1 at 0 and v2 at 1.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_get_device_list

enum inlining { REFUSES, CLAMPS, IGNORES }; // what asking for too much does
enum windows { NONE, WORK, ONLY_CLAIMED, FAIL_TO_BIND };

static struct card {
	struct ibv_device device;
	uint32_t max_inline;
	enum inlining inlining;
	enum windows windows;
	int lid, infiniband, needs_grh, few_priorities, doubles_cq, negative_errors, slow_to_fail, changed_user;
	uint16_t pkeys[2];
} cards[] = {
	{{.name = "mlx5"}, 828, REFUSES, WORK},
	{{.name = "mlx5_ib"}, 828, REFUSES, WORK, .lid = 1, .infiniband = 1, .needs_grh = 1, .pkeys = {0x7fff, 0x8001}},
	{{.name = "mlx4"}, 400, REFUSES, WORK},
	{{.name = "bnxt_re"}, 96, REFUSES, ONLY_CLAIMED, .doubles_cq = 1, .negative_errors = 1},
	{{.name = "irdma"}, 101, REFUSES, NONE, .lid = 1, .slow_to_fail = 1},
	{{.name = "hns"}, 32, CLAMPS, NONE, .few_priorities = 1},
	{{.name = "hfi1"}, 0, CLAMPS, NONE, .lid = 2, .infiniband = 1, .pkeys = {0x7fff, 0x8001}},
	{{.name = "mana"}, 0, IGNORES, NONE},
	{{.name = "bad_windows"}, 828, REFUSES, FAIL_TO_BIND},
	{{.name = "changed_user"}, .changed_user = 1},
};
enum { CARDS = sizeof cards / sizeof *cards, MAX_CQE = 32767, MAX_WR = 16384, MAX_OBJECTS = 1 << 16, VENDOR_CODE = 0x78 };

struct key { // a region, or a window
	union { struct ibv_mr mr; struct ibv_mw mw; };
	struct ibv_pd *pd;
	struct qp *bound_to;
	uint64_t addr, length;
	unsigned access;
};

struct entry { struct ibv_wc wc; uint32_t frees_sends, frees_receives; };
struct channel { struct ibv_comp_channel public; int ring; };
struct cq { struct ibv_cq public; int armed; unsigned head, tail; struct entry *entries; };
struct request { struct ibv_send_wr wr; struct ibv_sge sge; char *inline_copy; };
struct queue { struct request *requests; unsigned depth, head, tail, counted; };
struct qp { struct ibv_qp public; struct card *card; struct ibv_qp_attr attr; struct queue sends, receives; unsigned unsignalled, max_inline; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards everything
static struct key *keys[MAX_OBJECTS];
static struct qp *pairs[MAX_OBJECTS];
static unsigned last_key, last_pair;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)
#define NEXT_FREE(table, last) ({ do last = last % (MAX_OBJECTS - 1) + 1; while (table[last]); last; })

static struct card *card_of(struct ibv_context *context) { return (struct card *)context->device; }
static void *refuse(int error) { errno = error; return NULL; }
static struct request *oldest(struct queue *q) { return q->head == q->tail ? NULL : &q->requests[q->head % q->depth]; }

static void complete(struct qp *q, struct entry e) {
	struct cq *cq = (struct cq *)q->public.send_cq;
	if (cq->tail - cq->head == (unsigned)cq->public.cqe)
		abort(); // an overrun
	e.wc.qp_num = q->public.qp_num;
	e.wc.vendor_err = e.wc.status ? VENDOR_CODE : 0;
	cq->entries[cq->tail++ % cq->public.cqe] = e;
	if (cq->armed && write(((struct channel *)cq->public.channel)->ring, &cq, sizeof cq) < 0)
		abort();
	cq->armed = 0;
}

static void end_send(struct qp *q, enum ibv_wc_status status) {
	struct request *r = oldest(&q->sends);
	q->sends.head++, q->unsignalled++;
	free(r->inline_copy);
	if (status || r->wr.send_flags & IBV_SEND_SIGNALED) {
		complete(q, (struct entry){{.wr_id = r->wr.wr_id, .status = status}, .frees_sends = q->unsignalled});
		q->unsignalled = 0;
	}
}

static void end_receive(struct qp *q, struct ibv_wc wc) {
	wc.wr_id = oldest(&q->receives)->wr.wr_id;
	q->receives.head++;
	complete(q, (struct entry){wc, .frees_receives = 1});
}

static void fail(struct qp *q) {
	q->public.state = IBV_QPS_ERR;
	while (oldest(&q->sends))
		end_send(q, IBV_WC_WR_FLUSH_ERR);
	while (oldest(&q->receives))
		end_receive(q, (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR});
}

static int allows(struct qp *q, uint32_t number, uint64_t addr, uint64_t length, unsigned access) {
	struct key *k = keys[(number >> 8) % MAX_OBJECTS];
	return length == 0 || k && k->pd == q->public.pd && (!k->bound_to || k->bound_to == q) && (k->access & access) == access &&
		addr - k->addr <= k->length && length <= k->length - (addr - k->addr);
}

static struct qp *peer_of(struct qp *q) {
	struct qp *peer = pairs[q->attr.dest_qp_num % MAX_OBJECTS];
	return peer && peer->attr.dest_qp_num == q->public.qp_num ? peer : NULL;
}

static int reaches(struct qp *q, struct qp *peer) {
	if (!peer || peer->public.state == IBV_QPS_ERR || q->card->infiniband != peer->card->infiniband)
		return 0;
	if (!q->card->infiniband)
		return q->attr.ah_attr.grh.sgid_index == peer->attr.ah_attr.grh.sgid_index;
	uint16_t ours = q->card->pkeys[q->attr.pkey_index], theirs = peer->card->pkeys[peer->attr.pkey_index];
	return q->attr.ah_attr.is_global == peer->attr.ah_attr.is_global && !((ours ^ theirs) & 0x7fff) && (ours | theirs) & 0x8000;
}

enum { WAITS = -1 };

static int carry_out(struct qp *q, struct request *r) {
	struct qp *peer = peer_of(q);
	uint32_t length = r->sge.length;
	if (r->wr.opcode == IBV_WR_BIND_MW) {
		struct key *window = (struct key *)r->wr.bind_mw.mw;
		struct ibv_mw_bind_info *to = &r->wr.bind_mw.bind_info;
		window->bound_to = q, window->addr = to->addr, window->length = to->length, window->access = to->mw_access_flags;
		return q->card->windows == FAIL_TO_BIND ? IBV_WC_MW_BIND_ERR : IBV_WC_SUCCESS;
	}
	int reads = r->wr.opcode == IBV_WR_RDMA_READ;
	if (!r->inline_copy && !allows(q, r->sge.lkey, r->sge.addr, length, reads ? IBV_ACCESS_LOCAL_WRITE : 0))
		return IBV_WC_LOC_PROT_ERR;
	if (!reaches(q, peer))
		return IBV_WC_RETRY_EXC_ERR;
	if (reads) {
		if (!allows(peer, r->wr.wr.rdma.rkey, r->wr.wr.rdma.remote_addr, length, IBV_ACCESS_REMOTE_READ))
			return fail(peer), IBV_WC_REM_ACCESS_ERR;
		memcpy((void *)r->sge.addr, (void *)r->wr.wr.rdma.remote_addr, length);
		return IBV_WC_SUCCESS;
	}
	struct request *room = oldest(&peer->receives);
	if (!room)
		return q->attr.rnr_retry == 7 ? WAITS : IBV_WC_RNR_RETRY_EXC_ERR;
	if (length > room->sge.length || !allows(peer, room->sge.lkey, room->sge.addr, length, IBV_ACCESS_LOCAL_WRITE)) {
		end_receive(peer, (struct ibv_wc){.status = length > room->sge.length ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR});
		return fail(peer), IBV_WC_REM_INV_REQ_ERR;
	}
	if (length)
		memcpy((void *)room->sge.addr, r->inline_copy ?: (void *)r->sge.addr, length);
	end_receive(peer, (struct ibv_wc){.byte_len = length, .imm_data = r->wr.imm_data, .wc_flags = r->wr.opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0});
	return IBV_WC_SUCCESS;
}

static void run(struct qp *q) {
	for (int status; q && q->public.state != IBV_QPS_ERR && oldest(&q->sends) && (status = carry_out(q, oldest(&q->sends))) != WAITS;) {
		end_send(q, status);
		if (status)
			q->public.state = IBV_QPS_ERR;
	}
	if (q && q->public.state == IBV_QPS_ERR)
		fail(q);
}

static int error_for(struct qp *q, int error) { return q->card->negative_errors ? (errno = 0, -error) : error; }

static int push(struct qp *q, struct queue *queue, struct request r) {
	if (queue->counted == queue->depth)
		return error_for(q, ENOMEM);
	queue->requests[queue->tail++ % queue->depth] = r;
	queue->counted++;
	return 0;
}

static int post_send(struct ibv_qp *public, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
	LOCKED;
	struct qp *q = (struct qp *)public;
	int error = 0;
	for (; wr && !error; wr = wr->next) {
		struct request r = {*wr, wr->num_sge ? *wr->sg_list : (struct ibv_sge){0}};
		if (wr->send_flags & IBV_SEND_INLINE && q->card->inlining != IGNORES) {
			if (r.sge.length > q->max_inline)
				return error_for(q, EINVAL);
			r.inline_copy = memcpy(malloc(r.sge.length), (void *)r.sge.addr, r.sge.length);
		}
		error = push(q, &q->sends, r);
	}
	run(q);
	return error;
}

static int post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
	LOCKED;
	struct qp *q = (struct qp *)public;
	int error = 0;
	for (; wr && !error; wr = wr->next)
		error = push(q, &q->receives, (struct request){{.wr_id = wr->wr_id}, wr->num_sge ? *wr->sg_list : (struct ibv_sge){0}});
	run(q), run(peer_of(q));
	return error;
}

static int poll_cq(struct ibv_cq *public, int room, struct ibv_wc *out) {
	LOCKED;
	struct cq *cq = (struct cq *)public;
	int n = 0;
	for (; n < room && cq->head != cq->tail; n++) {
		struct entry *e = &cq->entries[cq->head++ % public->cqe];
		struct qp *q = pairs[e->wc.qp_num];
		out[n] = e->wc;
		if (q)
			q->sends.counted -= e->frees_sends, q->receives.counted -= e->frees_receives;
	}
	return n;
}

static int arm(struct ibv_cq *cq, int solicited) { LOCKED; ((struct cq *)cq)->armed = 1; return 0; }

static struct key *new_key(struct ibv_pd *pd, uint32_t *number) {
	LOCKED;
	unsigned index = NEXT_FREE(keys, last_key);
	*number = index << 8, pd->handle++;
	keys[index] = calloc(1, sizeof(struct key));
	keys[index]->pd = pd;
	return keys[index];
}

static int free_key(uint32_t number) {
	LOCKED;
	struct key **k = &keys[number >> 8];
	(*k)->pd->handle--;
	free(*k), *k = NULL;
	return 0;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
	uint32_t number;
	if (card_of(pd->context)->windows == ONLY_CLAIMED)
		return refuse(EOPNOTSUPP);
	struct key *k = new_key(pd, &number);
	k->mw.rkey = number;
	return &k->mw;
}

static int dealloc_mw(struct ibv_mw *mw) { return free_key(mw->rkey); }
int ibv_dereg_mr(struct ibv_mr *mr) { return free_key(mr->lkey); }

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access) {
	uint32_t number;
	struct key *k = new_key(pd, &number);
	LOCKED;
	k->mr.lkey = k->mr.rkey = number, k->addr = (uintptr_t)addr, k->length = length, k->access = access;
	return &k->mr;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
	LOCKED;
	struct card *card = card_of(pd->context);
	struct ibv_qp_cap *cap = &init->cap;
	if (cap->max_inline_data > card->max_inline && card->inlining == REFUSES)
		return refuse(EINVAL);
	if (cap->max_inline_data > card->max_inline && card->inlining == CLAMPS)
		cap->max_inline_data = card->max_inline;
	unsigned number = NEXT_FREE(pairs, last_pair);
	struct qp *q = pairs[number] = malloc(sizeof *q);
	*q = (struct qp){
		{.context = pd->context, .pd = pd, .send_cq = init->send_cq, .qp_num = number}, card, .max_inline = cap->max_inline_data,
		.sends = {calloc(cap->max_send_wr, sizeof(struct request)), cap->max_send_wr},
		.receives = {calloc(cap->max_recv_wr, sizeof(struct request)), cap->max_recv_wr},
	};
	pd->handle++;
	return &q->public;
}

int ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *attr, int mask) {
	struct qp *q = (struct qp *)public;
	if (attr->qp_state == IBV_QPS_ERR && q->card->slow_to_fail)
		usleep(1000);
	LOCKED;
	if (mask & IBV_QP_AV) {
		if (q->card->few_priorities && attr->ah_attr.sl > 0 || (q->card->needs_grh || !q->card->infiniband) && !attr->ah_attr.is_global)
			return error_for(q, EINVAL);
		q->attr.ah_attr = attr->ah_attr, q->attr.dest_qp_num = attr->dest_qp_num;
	}
	if (mask & IBV_QP_PKEY_INDEX)
		q->attr.pkey_index = attr->pkey_index;
	if (mask & IBV_QP_RNR_RETRY)
		q->attr.rnr_retry = attr->rnr_retry;
	public->state = attr->qp_state;
	run(q), run(peer_of(q));
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *public) {
	LOCKED;
	struct qp *q = (struct qp *)public;
	pairs[public->qp_num] = NULL, public->pd->handle--;
	free(q->sends.requests), free(q->receives.requests), free(q);
	return 0;
}

// A domain's handle counts what is in it.
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
	if (card_of(context)->changed_user)
		return refuse(EACCES);
	return memcpy(malloc(sizeof(struct ibv_pd)), &(struct ibv_pd){context}, sizeof(struct ibv_pd));
}

int ibv_dealloc_pd(struct ibv_pd *pd) { LOCKED; return pd->handle ? EBUSY : (free(pd), 0); }

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *user, struct ibv_comp_channel *channel, int vector) {
	if (entries > MAX_CQE)
		return refuse(EINVAL);
	struct cq *cq = malloc(sizeof *cq);
	entries <<= card_of(context)->doubles_cq;
	*cq = (struct cq){{.context = context, .channel = channel, .cqe = entries}, .entries = calloc(entries, sizeof(struct entry))};
	return &cq->public;
}

int ibv_resize_cq(struct ibv_cq *cq, int entries) { abort(); } // on Broadcom's, a refusal frees the ring in use
int ibv_destroy_cq(struct ibv_cq *cq) { return free(((struct cq *)cq)->entries), free(cq), 0; }
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user) { return read(channel->fd, cq, sizeof *cq) > 0 ? 0 : -1; }
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned n) {}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
	int ends[2];
	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	struct channel *channel = malloc(sizeof *channel);
	*channel = (struct channel){{context, ends[0]}, ends[1]};
	return &channel->public;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
	return close(channel->fd), close(((struct channel *)channel)->ring), free(channel), 0;
}

struct ibv_device **ibv_get_device_list(int *count) {
	struct ibv_device **list = calloc(CARDS + 1, sizeof *list);
	for (*count = 0; *count < CARDS; ++*count)
		list[*count] = &cards[*count].device;
	return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
	int ends[2]; // nothing is ever written
	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	struct ibv_context *context = malloc(sizeof *context);
	*context = (struct ibv_context){device, .async_fd = ends[0], .cmd_fd = ends[1], .ops = {
		.alloc_mw = alloc_mw, .dealloc_mw = dealloc_mw, .poll_cq = poll_cq, .req_notify_cq = arm, .post_send = post_send, .post_recv = post_recv,
	}};
	return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
	*attr = (struct ibv_device_attr){
		"1.2.3", .max_qp_wr = MAX_WR, .max_cqe = MAX_CQE, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16,
		.device_cap_flags = card_of(context)->windows == NONE ? 0 : IBV_DEVICE_MEM_WINDOW_TYPE_2B,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out) {
	struct card *card = card_of(context);
	struct ibv_port_attr attr = {
		.active_mtu = IBV_MTU_4096, .lid = card->lid, .flags = card->needs_grh ? IBV_QPF_GRH_REQUIRED : 0,
		.link_layer = card->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
	};
	memcpy(out, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
	*gid = card_of(context)->infiniband ? (union ibv_gid){{0xfe, 0x80, [15] = 1}} : (union ibv_gid){{[10] = 0xff, 0xff, 127, 0, 0, 1}};
	return 0;
}

int ibv_close_device(struct ibv_context *context) { return close(context->async_fd), close(context->cmd_fd), free(context), 0; }
void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) { return errno = EAGAIN, -1; }
void ibv_ack_async_event(struct ibv_async_event *event) {}
const char *ibv_event_type_str(enum ibv_event_type event) { return "an event"; }

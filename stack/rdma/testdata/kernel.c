// Preloaded under the real libibverbs and a real vendor's library, this answers
// their commands in place of the kernel driver that STANDIN_DRIVER names. Queues
// are made, connected and posted to, but no packet moves.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/bnxt_re-abi.h>
#include <rdma/hns-abi.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx4-abi.h>
#include <rdma/mlx5-abi.h>
#include <rdma/vmw_pvrdma-abi.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int is(const char *driver) { return strcmp(getenv("STANDIN_DRIVER"), driver) == 0; }

// The device file is /dev/full, on which a command that is missed here fails.
static int is_device(int fd) {
	struct stat s;
	return fstat(fd, &s) == 0 && S_ISCHR(s.st_mode) && s.st_rdev == makedev(1, 7);
}

static const char *redirected(const char *path) { return strncmp(path, "/dev/infiniband/", 16) == 0 ? "/dev/full" : path; }
int open(const char *path, int flags, ...) { return openat(AT_FDCWD, redirected(path), flags, 0600); }
int stat(const char *path, struct stat *s) { return fstatat(AT_FDCWD, redirected(path), s, 0); }
int stat64(const char *path, struct stat64 *s) { return fstatat64(AT_FDCWD, redirected(path), s, 0); }
int open64(const char *path, int flags, ...) { return open(path, flags); }

// Without netlink the library finds its devices under SYSFS_PATH.
int socket(int family, int type, int protocol) { return family == AF_NETLINK ? (errno = EAFNOSUPPORT, -1) : REAL(socket)(family, type, protocol); }

// Doorbells and shared rings are ordinary memory.
void *mmap(void *at, size_t n, int protection, int flags, int fd, off_t offset) {
	if (fd >= 0 && is_device(fd))
		flags = MAP_PRIVATE | MAP_ANONYMOUS, fd = -1, offset = 0;
	return REAL(mmap)(at, n, protection, flags, fd, offset);
}
void *mmap64(void *at, size_t n, int protection, int flags, int fd, off64_t offset) { return mmap(at, n, protection, flags, fd, offset); }

static int silent_descriptor(void) {
	int ends[2];
	return REAL(socketpair)(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : ends[0];
}

static void describe_context(void *out) {
	if (is("bnxt_re"))
		*(struct bnxt_re_uctx_resp *)out = (struct bnxt_re_uctx_resp){.max_qp = 1 << 16, .pg_size = 4096, .cqe_sz = 32, .max_cqd = (1 << 20) - 1};
	if (is("hns"))
		memcpy(out, &(struct hns_roce_ib_alloc_ucontext_resp){.qp_tab_size = 1 << 20, .cqe_size = 32, .srq_tab_size = 1 << 20}, 16);
	if (is("mlx4"))
		*(struct mlx4_ib_alloc_ucontext_resp *)out = (struct mlx4_ib_alloc_ucontext_resp){.qp_tab_size = 1 << 16, .cqe_size = 32};
	if (is("vmw_pvrdma"))
		((struct pvrdma_alloc_ucontext_resp *)out)->qp_tab_size = 1 << 15;
	if (is("mlx5")) {
		struct mlx5_ib_alloc_ucontext_resp *r = out;
		r->qp_tab_size = 1 << 18, r->bf_reg_size = 512, r->tot_bfregs = 16, r->cache_line_size = 64, r->num_ports = 1;
		r->max_sq_desc_sz = 1024, r->max_rq_desc_sz = 512, r->max_send_wqebb = r->max_recv_wr = r->max_srq_recv_wr = 1 << 15;
		r->log_uar_size = 12, r->num_uars_per_page = 1;
	}
}

static int answer(uint32_t command, const void *in, void *out) {
	static uint32_t handle;
	int windows = is("bnxt_re") || is("mlx4") || is("mlx5");
	switch (command) {
	case IB_USER_VERBS_CMD_GET_CONTEXT: {
		struct ib_uverbs_get_context_resp *r = out;
		r->async_fd = silent_descriptor(), r->num_comp_vectors = 1;
		describe_context(r + 1);
		return 0;
	}
	case IB_USER_VERBS_CMD_QUERY_DEVICE:
		*(struct ib_uverbs_query_device_resp *)out = (struct ib_uverbs_query_device_resp){
			.max_qp = 1 << 16, .max_qp_wr = 1 << 14, .max_sge = 6, .max_cqe = (1 << 20) - 1, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16,
			.phys_port_cnt = 1, .device_cap_flags = windows << 24,
		};
		return 0;
	case IB_USER_VERBS_CMD_QUERY_PORT:
		*(struct ib_uverbs_query_port_resp *)out = (struct ib_uverbs_query_port_resp){.state = 4, .max_mtu = 5, .active_mtu = 5, .gid_tbl_len = 2, .link_layer = 2};
		return 0;
	case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
		((struct ib_uverbs_create_comp_channel_resp *)out)->fd = silent_descriptor();
		return 0;
	case IB_USER_VERBS_CMD_CREATE_CQ: {
		struct ib_uverbs_create_cq_resp *r = out;
		r->cqe = ((const struct ib_uverbs_create_cq *)in)->cqe;
		if (is("bnxt_re"))
			r->cqe = 2u << (31 - __builtin_clz(r->cqe)), ((struct bnxt_re_cq_resp *)(r + 1))->phase = 1;
		if (is("mlx4")) // the entries start as the card's
			memset((void *)((const struct mlx4_ib_create_cq *)((const struct ib_uverbs_create_cq *)in + 1))->buf_addr, 0xff, (r->cqe + 1) * 32);
		return 0;
	}
	case IB_USER_VERBS_CMD_RESIZE_CQ:
		abort(); // from rdma-core 51 on, Broadcom's library would not survive a refusal
	case IB_USER_VERBS_CMD_REG_MR:
		handle += 256, *(struct ib_uverbs_reg_mr_resp *)out = (struct ib_uverbs_reg_mr_resp){handle, handle, handle};
		return 0;
	case IB_USER_VERBS_CMD_ALLOC_MW:
		handle += 256, *(struct ib_uverbs_alloc_mw_resp *)out = (struct ib_uverbs_alloc_mw_resp){handle, handle};
		return 0;
	case IB_USER_VERBS_CMD_CREATE_QP: {
		const struct ib_uverbs_create_qp *q = in;
		uint32_t most = is("hns") ? 32 : is("vmw_pvrdma") ? 0 : UINT32_MAX;
		handle += 256, *(struct ib_uverbs_create_qp_resp *)out = (struct ib_uverbs_create_qp_resp){
			handle / 256, handle / 256, q->max_send_wr, q->max_recv_wr, q->max_send_sge, q->max_recv_sge, q->max_inline_data < most ? q->max_inline_data : most,
		};
		return 0;
	}
	case IB_USER_VERBS_CMD_MODIFY_QP: {
		const struct ib_uverbs_modify_qp *m = in;
		enum { HAS_ADDRESS = 1 << 7 };
		return is("hns") && m->attr_mask & HAS_ADDRESS && m->dest.sl > 0 ? EINVAL : 0;
	}
	}
	return 0;
}

// An extended command starts as its plain form does, but for the address of the answer.
static int answer_extended(const struct ib_uverbs_cmd_hdr *header) {
	const struct ib_uverbs_ex_cmd_hdr *more = (const void *)(header + 1);
	uint32_t command = header->command & IB_USER_VERBS_CMD_COMMAND_MASK;
	if (command == IB_USER_VERBS_CMD_MODIFY_QP)
		return answer(command, more + 1, NULL);
	if (command != IB_USER_VERBS_CMD_CREATE_CQ && command != IB_USER_VERBS_CMD_CREATE_QP)
		return EOPNOTSUPP;
	void *out = memset((void *)more->response, 0, (header->out_words + more->provider_out_words) * 8);
	return answer(command, (const uint64_t *)(more + 1) - 1, out);
}

static int answer_plain(const struct ib_uverbs_cmd_hdr *header) {
	void *out = header->out_words ? memset(*(void *const *)(header + 1), 0, header->out_words * 4) : NULL;
	return answer(header->command, header + 1, out);
}

ssize_t write(int fd, const void *bytes, size_t n) {
	if (!is_device(fd))
		return REAL(write)(fd, bytes, n);
	const struct ib_uverbs_cmd_hdr *header = bytes;
	errno = header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED ? answer_extended(header) : answer_plain(header);
	return errno ? -1 : (ssize_t)n;
}

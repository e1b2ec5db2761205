// The wrappers for librdmacm, which keep to the rules of calls.h.

#include "calls.h"

static inline int load_cm(struct cm_library *lib, const char *file, char *why, size_t room) {
	void *handle = dlopen(file, RTLD_NOW);
#define FIND(name) (lib->name = dlsym(handle, "rdma_" #name)) // each has one version
	if (handle && FIND(create_event_channel) && FIND(destroy_event_channel) && FIND(get_cm_event) && FIND(ack_cm_event) && FIND(event_str) &&
	    FIND(create_id) && FIND(migrate_id) && FIND(destroy_id) && FIND(bind_addr) && FIND(listen) && FIND(resolve_addr) && FIND(resolve_route) &&
	    FIND(init_qp_attr) && FIND(connect) && FIND(establish) && FIND(accept) && FIND(disconnect))
		return 0;
#undef FIND
	snprintf(why, room, "%s", dlerror());
	return -1;
}

// An address is an IP address, with IPv4 mapped, and a port.
struct address {
	uint8_t ip[16];
	uint16_t port;
};

static inline struct sockaddr *to_socket(struct address a, struct sockaddr_storage *room) {
	struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(a.port)};
	struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(a.port)};
	memcpy(&six.sin6_addr, a.ip, 16);
	memcpy(&four.sin_addr, a.ip + 12, 4);
	memset(room, 0, sizeof *room);
	return IN6_IS_ADDR_V4MAPPED(&six.sin6_addr) ? memcpy(room, &four, sizeof four) : memcpy(room, &six, sizeof six);
}

static inline struct address from_socket(struct sockaddr_storage *s) {
	struct sockaddr_in6 six;
	struct sockaddr_in four;
	memcpy(&six, s, sizeof six);
	memcpy(&four, s, sizeof four);
	struct address a = {.ip = {[10] = 0xff, 0xff}, .port = ntohs(four.sin_port)}; // the port has one place in both
	if (s->ss_family == AF_INET6)
		memcpy(a.ip, &six.sin6_addr, 16);
	else
		memcpy(a.ip + 12, &four.sin_addr, 4);
	return a;
}

static inline struct cma_event_channel *cm_create_channel(struct cm_library *lib) { return lib->create_event_channel(); }
static inline void cm_destroy_channel(struct cm_library *lib, struct cma_event_channel *ch) { lib->destroy_event_channel(ch); }
static inline int cm_migrate(struct cm_library *lib, struct cma_cm_id *id, struct cma_event_channel *ch) { return error_of(lib->migrate_id(id, ch)); }
static inline int cm_destroy_id(struct cm_library *lib, struct cma_cm_id *id) { return error_of(lib->destroy_id(id)); }
static inline int cm_resolve_route(struct cm_library *lib, struct cma_cm_id *id, int ms) { return error_of(lib->resolve_route(id, ms)); }
static inline int cm_qp_attr(struct cm_library *lib, struct cma_cm_id *id, struct abi_qp_attr *a, int *mask) { return error_of(lib->init_qp_attr(id, a, mask)); }
static inline int cm_establish(struct cm_library *lib, struct cma_cm_id *id) { return error_of(lib->establish(id)); }
static inline int cm_disconnect(struct cm_library *lib, struct cma_cm_id *id) { return error_of(lib->disconnect(id)); }
static inline const char *cm_device_name(struct library *lib, struct cma_cm_id *id) { return id->verbs ? lib->get_device_name(id->verbs->device) : ""; }

static inline struct cma_cm_id *cm_create_id(struct cm_library *lib, struct cma_event_channel *channel) {
	struct cma_cm_id *id;
	return lib->create_id(channel, &id, NULL, CMA_PS_TCP) ? NULL : id;
}

static inline int cm_listen(struct cm_library *lib, struct cma_cm_id *id, struct address at, int backlog) {
	struct sockaddr_storage room;
	int error = error_of(lib->bind_addr(id, to_socket(at, &room)));
	return error ? error : error_of(lib->listen(id, backlog));
}

static inline int cm_resolve_addr(struct cm_library *lib, struct cma_cm_id *id, struct address from, struct address to, int ms) {
	struct sockaddr_storage here, there;
	return error_of(lib->resolve_addr(id, to_socket(from, &here), to_socket(to, &there), ms));
}

// cm_offer makes a call, or answers one. The token is the private data.
static inline int cm_offer(struct cm_library *lib, struct cma_cm_id *id, int answer, struct cma_conn_param terms, uint8_t *token) {
	terms.private_data = terms.private_data_len ? token : NULL;
	return error_of(answer ? lib->accept(id, &terms) : lib->connect(id, &terms));
}

struct cm_event {
	struct cma_cm_id *id;
	const char *name;
	uint32_t kind;
	int status;
	uint8_t reads, token[8]; // of a call that comes in
};

static inline int take_cm_event(struct cm_library *lib, struct cma_event_channel *channel, struct cm_event *out) {
	struct cma_cm_event *e;
	errno = 0;
	int error = error_of(lib->get_cm_event(channel, &e));
	if (error)
		return error;
	*out = (struct cm_event){.id = e->id, .name = lib->event_str(e->event), .kind = e->event, .status = e->status};
	if (e->event == CMA_CM_EVENT_CONNECT_REQUEST) {
		out->reads = e->conn.responder_resources < e->conn.initiator_depth ? e->conn.responder_resources : e->conn.initiator_depth;
		if (e->conn.private_data && e->conn.private_data_len >= sizeof out->token)
			memcpy(out->token, e->conn.private_data, sizeof out->token);
	}
	return error_of(lib->ack_cm_event(e));
}

/* What the programs that call libfabric share: an endpoint with all that it needs. */
#pragma once
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "check.h"

#define OK(call) CHECK((call) == 0)
enum { LARGE = 1 << 20, TIMEOUT_MS = 60000 };

struct side {
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *sends;
    struct fid_ep *ep;
    fi_addr_t other;
};

static int context;

static inline int ask(uint64_t caps, enum fi_ep_type type, struct fi_info **info) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = caps;
    hints->ep_attr->type = type;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    int status = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, info);
    fi_freeinfo(hints);
    return status;
}

/* An endpoint that counts nothing takes the provider's fast path. */
static inline void open_plain_side(struct side *side, struct fid_fabric *fabric,
                                   struct fi_info *info) {
    struct fi_av_attr av = {.type = FI_AV_TABLE};
    struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_UNSPEC};
    OK(fi_domain(fabric, info, &side->domain, NULL));
    OK(fi_av_open(side->domain, &av, &side->av, NULL));
    OK(fi_cq_open(side->domain, &cq, &side->cq, NULL));
    OK(fi_cntr_open(side->domain, &counter, &side->sends, NULL));
    OK(fi_endpoint(side->domain, info, &side->ep, NULL));
    CHECK(fi_enable(side->ep) == -FI_ENOAV);
    OK(fi_ep_bind(side->ep, &side->av->fid, 0));
    OK(fi_ep_bind(side->ep, &side->cq->fid, FI_SEND | FI_RECV));
}

static inline void open_side(struct side *side, struct fid_fabric *fabric, struct fi_info *info) {
    open_plain_side(side, fabric, info);
    OK(fi_ep_bind(side->ep, &side->sends->fid, FI_SEND));
    OK(fi_enable(side->ep));
}

static inline void close_side(struct side *side) {
    CHECK(fi_close(&side->cq->fid) == -FI_EBUSY);
    OK(fi_close(&side->ep->fid));
    OK(fi_close(&side->sends->fid));
    OK(fi_close(&side->cq->fid));
    OK(fi_close(&side->av->fid));
    OK(fi_close(&side->domain->fid));
}

static inline struct fi_cq_tagged_entry success(struct side *side) {
    struct fi_cq_tagged_entry entry;
    CHECK(fi_cq_sread(side->cq, &entry, 1, NULL, TIMEOUT_MS) == 1 && entry.op_context == &context);
    return entry;
}

static inline struct fi_cq_err_entry failure(struct side *side) {
    struct fi_cq_err_entry entry = {0};
    CHECK(fi_cq_sread(side->cq, &entry, 1, NULL, TIMEOUT_MS) == -FI_EAVAIL);
    CHECK(fi_cq_readerr(side->cq, &entry, 0) == 1 && entry.op_context == &context);
    return entry;
}

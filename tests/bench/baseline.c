/*
 * The benchmark compares the dataplane with this program where l3fwd has no equivalent. Run it as `baseline
 * DPDK-OPTIONS -- MODE`.
 *
 * The modes gso, gro and fragment run DPDK's libraries between two Ethernet ports, with software checksums
 * and no routing. The modes ethernet and verbs measure a device by itself, by sending every received packet
 * again unchanged.
 */
#include <assert.h>
#include <infiniband/verbs.h>
#include <string.h>

#include <rte_ethdev.h>
#include <rte_gro.h>
#include <rte_gso.h>
#include <rte_ip_frag.h>
#include <rte_tcp.h>

enum { BURST = 32, SLOTS = 1024, BUFFERS = 8192, CACHE = 256, SMALL_MTU = 2044, PER_JUMBO = 4, PIECES = 8 };

/* As in the dataplane, the IP header lands where it would behind an Ethernet header. */
enum { GRH = 40, RECEIVE_OFFSET = RTE_PKTMBUF_HEADROOM + RTE_ETHER_HDR_LEN - 4 - GRH };

static struct rte_mempool *pool, *indirect_pool;

static struct rte_ipv4_hdr *ip_of(const struct rte_mbuf *frame)
{
    return rte_pktmbuf_mtod_offset(frame, struct rte_ipv4_hdr *, RTE_ETHER_HDR_LEN);
}

static void describe_tcp(struct rte_mbuf *frame)
{
    frame->l2_len = RTE_ETHER_HDR_LEN;
    frame->l3_len = sizeof(struct rte_ipv4_hdr);
    frame->l4_len = sizeof(struct rte_tcp_hdr);
    frame->packet_type |= RTE_PTYPE_L4_TCP;
}

static void set_ip_checksum(struct rte_ipv4_hdr *ip)
{
    ip->hdr_checksum = 0;
    ip->hdr_checksum = rte_ipv4_cksum(ip);
}

static void send_with_checksums(struct rte_mbuf **frames, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct rte_ipv4_hdr *ip = ip_of(frames[i]);
        struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)(ip + 1);

        set_ip_checksum(ip);
        tcp->cksum = 0;
        tcp->cksum = rte_ipv4_udptcp_cksum_mbuf(frames[i], ip, RTE_ETHER_HDR_LEN + sizeof(*ip));
    }
    rte_eth_tx_burst(1, 0, frames, count);
}

static void cut(struct rte_mbuf **frames, unsigned count)
{
    struct rte_gso_ctx context = {pool, indirect_pool, 0, RTE_ETH_TX_OFFLOAD_TCP_TSO,
                                  RTE_ETHER_HDR_LEN + SMALL_MTU};
    struct rte_mbuf *pieces[BURST * PIECES];
    unsigned made = 0;

    for (unsigned i = 0; i < count; i++) {
        describe_tcp(frames[i]);
        frames[i]->ol_flags = RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_IPV4;
        made += rte_gso_segment(frames[i], &context, pieces + made, PIECES);
        rte_pktmbuf_free(frames[i]);
    }
    send_with_checksums(pieces, made);
}

/* rte_gro has no MTU setting, so each call gives it only as many segments as fit in a jumbo frame. */
static void merge(struct rte_mbuf **frames, unsigned count)
{
    const struct rte_gro_param parameters = {
        .gro_types = RTE_GRO_TCP_IPV4, .max_flow_num = 1, .max_item_per_flow = PER_JUMBO};
    struct rte_mbuf *merged[BURST];
    unsigned made = 0;

    for (unsigned i = 0; i < count; i++) {
        int is_damaged = rte_ipv4_udptcp_cksum_verify(ip_of(frames[i]), ip_of(frames[i]) + 1);

        assert(!is_damaged);
        describe_tcp(frames[i]);
    }
    for (unsigned i = 0; i < count; i += PER_JUMBO) {
        unsigned left =
            rte_gro_reassemble_burst(frames + i, RTE_MIN(count - i, (unsigned)PER_JUMBO), &parameters);

        memcpy(merged + made, frames + i, left * sizeof(*frames));
        made += left;
    }
    send_with_checksums(merged, made);
}

static void fragment(struct rte_mbuf **frames, unsigned count)
{
    struct rte_mbuf *pieces[BURST * PIECES];
    unsigned made = 0;

    for (unsigned i = 0; i < count; i++) {
        const struct rte_ether_hdr *header = rte_pktmbuf_mtod(frames[i], void *);

        rte_pktmbuf_adj(frames[i], sizeof(*header));
        unsigned end =
            made + rte_ipv4_fragment_packet(frames[i], pieces + made, PIECES, SMALL_MTU, pool, indirect_pool);
        for (; made < end; made++) {
            memcpy(rte_pktmbuf_prepend(pieces[made], sizeof(*header)), header, sizeof(*header));
            set_ip_checksum(ip_of(pieces[made]));
        }
        rte_pktmbuf_free(frames[i]);
    }
    rte_eth_tx_burst(1, 0, pieces, made);
}

static void pass(struct rte_mbuf **frames, unsigned count)
{
    rte_eth_tx_burst(1, 0, frames, count);
}

static void run_ethernet(void (*handle)(struct rte_mbuf **, unsigned))
{
    struct rte_mbuf *frames[BURST];

    for (uint16_t port = 0; port < 2; port++) {
        int error = rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0})
                        ?: rte_eth_rx_queue_setup(port, 0, SLOTS, SOCKET_ID_ANY, NULL, pool)
                        ?: rte_eth_tx_queue_setup(port, 0, SLOTS, SOCKET_ID_ANY, NULL)
                        ?: rte_eth_dev_start(port);

        assert(!error);
    }
    for (;;)
        handle(frames, rte_eth_rx_burst(0, 0, frames, BURST));
}

static struct ibv_qp *open_queue_pair(struct ibv_pd *domain)
{
    struct ibv_qp *pair = ibv_create_qp(
        domain, &(struct ibv_qp_init_attr){.send_cq = ibv_create_cq(domain->context, SLOTS, NULL, NULL, 0),
                                           .recv_cq = ibv_create_cq(domain->context, SLOTS, NULL, NULL, 0),
                                           .cap = {SLOTS, SLOTS, 1, 1, 0},
                                           .qp_type = IBV_QPT_UD});

    ibv_modify_qp(pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT},
                  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    ibv_modify_qp(pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
    ibv_modify_qp(pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
    return pair;
}

static void post_receives(struct ibv_qp *pair)
{
    struct ibv_recv_wr requests[BURST], *refused;
    struct rte_mbuf *buffers[BURST];
    struct ibv_sge parts[BURST];
    int error = rte_mempool_get_bulk(pool, (void **)buffers, BURST);

    assert(!error);
    for (unsigned i = 0; i < BURST; i++) {
        parts[i] = (struct ibv_sge){(uintptr_t)buffers[i]->buf_addr + RECEIVE_OFFSET, GRH + 4096, 0};
        requests[i] = (struct ibv_recv_wr){(uintptr_t)buffers[i], i + 1 < BURST ? &requests[i + 1] : NULL,
                                           &parts[i], 1};
    }
    ibv_post_recv(pair, requests, &refused);
}

static void run_verbs(void)
{

    struct ibv_pd *domain = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
    struct ibv_ah *path = ibv_create_ah(domain, &(struct ibv_ah_attr){0});
    struct ibv_qp *pair = open_queue_pair(domain);
    struct ibv_send_wr requests[BURST], *refused;
    struct ibv_wc completions[BURST];
    struct rte_mbuf *buffers[BURST];
    struct ibv_sge parts[BURST];

    for (unsigned posted = 0; posted < SLOTS; posted += BURST)
        post_receives(pair);
    for (unsigned i = 0; i < BURST; i++)
        requests[i] = (struct ibv_send_wr){.next = i + 1 < BURST ? &requests[i + 1] : NULL,
                                           .sg_list = &parts[i],
                                           .num_sge = 1,
                                           .opcode = IBV_WR_SEND,
                                           .send_flags = i + 1 < BURST ? 0 : IBV_SEND_SIGNALED,
                                           .wr.ud.ah = path};
    for (;;) {
        /* The load arrives only in whole bursts, so any result other than 0 is BURST. */
        if (ibv_poll_cq(pair->recv_cq, BURST, completions) == 0)
            continue;
        for (unsigned i = 0; i < BURST; i++) {
            buffers[i] = (struct rte_mbuf *)completions[i].wr_id;
            parts[i] = (struct ibv_sge){(uintptr_t)buffers[i]->buf_addr + RECEIVE_OFFSET + GRH,
                                        completions[i].byte_len - GRH, 0};
        }
        post_receives(pair);
        ibv_post_send(pair, requests, &refused);
        ibv_poll_cq(pair->send_cq, 1, completions);
        rte_mempool_put_bulk(pool, (void **)buffers, BURST);
    }
}

int main(int argc, char **argv)
{
    const char *mode = argv[argc - 1];

    if (rte_eal_init(argc, argv) < 0)
        return 1;
    pool = rte_pktmbuf_pool_create("buffers", BUFFERS, CACHE, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    indirect_pool = rte_pktmbuf_pool_create("indirect", BUFFERS, CACHE, 0, 0, SOCKET_ID_ANY);
    if (strcmp(mode, "verbs") == 0)
        run_verbs();
    run_ethernet(strcmp(mode, "gso") == 0        ? cut
                 : strcmp(mode, "gro") == 0      ? merge
                 : strcmp(mode, "fragment") == 0 ? fragment
                                                 : pass);
}

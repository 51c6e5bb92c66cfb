/* Adjusts the TCP header of each piece when a large segment is cut into smaller ones. */
#pragma once

#include "packet/headers.h"

/* Accurate ECN (RFC 9768) uses the AE flag, together with CWR and ECE, as a three-bit counter. */
static inline bool tcp_has_ae(const struct rte_tcp_hdr *tcp)
{
    return tcp->data_off & 1;
}

/*
 * Adjusts the header of the piece that begins `offset` bytes into the payload. The caller sets the checksum.
 *
 * Under classic ECN (RFC 3168) only the first piece may have CWR, since a second would make the receiver
 * forget a congestion mark in between. Under Accurate ECN, every piece needs the whole counter.
 */
static inline void tcp_adjust_piece(struct rte_tcp_hdr *tcp, uint32_t offset, bool is_last,
                                    bool is_classic_ecn)
{
    uint32_t urgent = rte_be_to_cpu_16(tcp->tcp_urp);

    tcp->sent_seq = rte_cpu_to_be_32(rte_be_to_cpu_32(tcp->sent_seq) + offset);
    if (!is_last)
        tcp->tcp_flags &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
    if (offset == 0)
        return;
    if (is_classic_ecn && !tcp_has_ae(tcp))
        tcp->tcp_flags &= ~RTE_TCP_CWR_FLAG;
    if (!(tcp->tcp_flags & RTE_TCP_URG_FLAG))
        return;
    /* The urgent pointer counts from each piece's own sequence number. */
    tcp->tcp_urp = rte_cpu_to_be_16(urgent > offset ? urgent - offset : 0);
    if (urgent <= offset)
        tcp->tcp_flags &= ~RTE_TCP_URG_FLAG;
}

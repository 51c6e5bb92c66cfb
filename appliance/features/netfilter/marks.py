"""Names the bits that our rules keep in a flow's conntrack mark, and in the mark of a tenant's packet."""

from appliance.linux.vrfs import TABLE_BITS, TABLES

# These are bits of a flow's conntrack mark. UNVERIFIED means that the flow's source may be forged. FORWARDED means that
# the flow has passed all rules, and TRANSLATED that our NAT rules have translated it. A site's own rules set
# NOT_TO_OFFLOAD to keep a flow in Linux.
UNVERIFIED, FORWARDED, TRANSLATED, NOT_TO_OFFLOAD = 0x0800_0000, 0x1000_0000, 0x2000_0000, 0x4000_0000

TABLE_IN_MARK = f"meta mark & {TABLE_BITS}"
OF_A_TENANT = f"{TABLE_IN_MARK} == {TABLES[0]}-{TABLES[-1]}"
OF_NO_TENANT = f"{TABLE_IN_MARK} != {TABLES[0]}-{TABLES[-1]}"

project(
  'appliance-dataplane',
  'c',
  license: 'MIT',
  meson_version: '>=1.1',
  default_options: ['c_std=gnu17', 'optimization=3', 'debug=true', 'warning_level=2', 'werror=true', 'b_lto=true'],
)

# DPDK's own flags name the oldest CPU that the image supports, x86-64-v2.
dpdk = dependency('libdpdk', include_type: 'system')
# DPDK's pkg-config file leaves out the drivers, but the bonding code calls these two directly.
bonding = [meson.get_compiler('c').find_library('rte_net_bond'), meson.get_compiler('c').find_library('rte_bus_vdev')]
verbs = dependency('libibverbs')
pcap = dependency('libpcap', include_type: 'system')

if get_option('b_sanitize') == 'thread'
  # ThreadSanitizer understands atomics, but not the bare barriers that DPDK's rings use on x86.
  add_project_arguments('-DRTE_USE_C11_MEM_MODEL', '-Wno-tsan', language: 'c')
  add_project_arguments('-include', meson.project_source_root() / '../tests/support/dataplane/devices/races.h', language: 'c')
  # The loader would choose among a function's versions before the sanitizer has started.
  add_project_arguments('-Dtarget_clones(...)=noinline', language: 'c')
  # It cannot see the loads of a gather instruction, so the fast path runs its plain version.
  add_project_arguments('-D__builtin_cpu_supports(...)=0', language: 'c')
endif
if get_option('fuzz')
  # The alignment check is off because headers are read unaligned, which x86 allows.
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize=alignment', '-fno-sanitize-recover=all', language: 'c')
endif

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DALLOW_EXPERIMENTAL_API',
  '-mtune=generic', # DPDK's flags would tune the code for that oldest CPU.
  '-fno-strict-aliasing', # Headers are read through several types.
  '-Wno-unused-parameter', # Callbacks must have their libraries' signatures.
  '-Wshadow',
  '-Wmissing-prototypes',
  language: 'c',
)

# The folders are listed from the lowest layer up. Each may include only those before it.
sources = files(
  'base/address.c',
  'base/counters.c',
  'base/failure.c',
  'base/index.c',
  'base/nodes.c',
  'base/quota.c',
  'base/workers.c',
  'packet/checksum.c',
  'packet/headers.c',
  'packet/inbox.c',
  'packet/packet.c',
  'packet/pools.c',
  'packet/prefetch.c',
  'packet/punt_queue.c',
  'packet/tcp_options.c',
  'tables/changes.c',
  'tables/groups.c',
  'tables/links.c',
  'tables/listeners.c',
  'tables/neighbours.c',
  'tables/next_hops.c',
  'tables/peers.c',
  'tables/rcu.c',
  'tables/routes.c',
  'tables/trie.c',
  'ethernet/balance.c',
  'ethernet/bond.c',
  'ethernet/device.c',
  'ethernet/drivers.c',
  'ethernet/fair_queue.c',
  'ethernet/frames.c',
  'ethernet/heartbeat.c',
  'ethernet/packet_socket.c',
  'ethernet/pause.c',
  'ethernet/port.c',
  'ethernet/queues.c',
  'ethernet/unfinished.c',
  'ipoib/adapter.c',
  'ipoib/connection.c',
  'ipoib/datagram.c',
  'ipoib/own_address.c',
  'ipoib/receive.c',
  'ipoib/rings.c',
  'ipoib/send_queue.c',
  'ipoib/service_levels.c',
  'ipoib/turns.c',
  'capture/capture.c',
  'capture/drops.c',
  'capture/hints.c',
  'capture/sflow.c',
  'capture/talkers.c',
  'sharing/limit.c',
  'sharing/policer.c',
  'sharing/rates.c',
  'ip/adjacency.c',
  'ip/check.c',
  'ip/egress.c',
  'ip/hold.c',
  'ip/icmp.c',
  'ip/multipath.c',
  'ip/software_rss.c',
  'fit/cut.c',
  'fit/ecn.c',
  'fit/fit.c',
  'fit/fragment.c',
  'fit/merge.c',
  'fit/mss.c',
  'fit/mss_sessions.c',
  'netfilter/offloads.c',
  'netfilter/punt.c',
  'netfilter/punt_filters.c',
  'netfilter/stateless.c',
  'netfilter/stateless_rules.c',
  'netfilter/vrf_rules.c',
  'slow_path/group.c',
  'slow_path/local.c',
  'slow_path/multicast.c',
  'slow_path/route.c',
  'fast_path/avx2.c',
  'fast_path/avx512.c',
  'fast_path/check.c',
  'fast_path/forward.c',
  'fast_path/groups.c',
  'fast_path/lookup.c',
  'fast_path/match.c',
  'fast_path/offloaded.c',
  'fast_path/screen.c',
  'fast_path/send.c',
  'fast_path/syns.c',
  'fast_path/versions.c',
  'fast_path/walk.c',
  'worker/reseat.c',
  'worker/sampler.c',
  'worker/sleep.c',
  'worker/sources.c',
  'worker/worker.c',
  'framing/framing.c',
  'framing/messages.c',
  'framing/ospf.c',
  'framing/resolution.c',
  'framing/translate.c',
  'spread/asking.c',
  'spread/claims.c',
  'spread/ethernet_telling.c',
  'spread/shares.c',
  'spread/spread.c',
  'spread/telling.c',
  'spread/told.c',
  'bridge/bridge.c',
  'bridge/fdb.c',
  'bridge/loop_guard.c',
  'bridge/relay.c',
  'twin/gate.c',
  'twin/twin.c',
  'offload/conntrack.c',
  'offload/heavy.c',
  'offload/settings.c',
  'offload/start.c',
  'offload/upkeep.c',
  'control/aside.c',
  'control/background.c',
  'control/events.c',
  'control/method.c',
  'control/parameters.c',
  'control/watchdog.c',
  'methods/adapters.c',
  'methods/capture.c',
  'methods/connections.c',
  'methods/fabric.c',
  'methods/groups.c',
  'methods/link_reports.c',
  'methods/links.c',
  'methods/multicast.c',
  'methods/netfilter.c',
  'methods/paths.c',
  'methods/peers.c',
  'methods/ports.c',
  'methods/report.c',
  'methods/routing.c',
  'methods/sflow.c',
  'methods/sharing.c',
  'methods/stateless_rules.c',
  'methods/talkers.c',
  'server.c',
)
libraries = [dpdk, bonding, verbs, pcap, dependency('libmnl'), dependency('libsystemd', version: '>=257'), dependency('threads')]
libraries += meson.get_compiler('c').find_library('m')

program = executable('appliance-dataplane', 'main.c', sources, dependencies: libraries, install: true, install_dir: 'sbin')

# dnsmasq loads this library, so it must not need a sanitizer's runtime. The build for ThreadSanitizer leaves it out,
# since it includes DPDK in every file and runs no dnsmasq.
if get_option('b_sanitize') != 'thread'
  shared_module('appliance-confine', 'preload/confine.c', name_prefix: '', override_options: ['b_sanitize=none'])
endif

if not get_option('tests')
  subdir_done()
endif

# The tests and the benchmark load these in-memory ports into the unchanged program. They are never installed.
devices = files(
  '../tests/support/dataplane/devices/ethernet.c',
  '../tests/support/dataplane/devices/verbs_cards.c',
  '../tests/support/dataplane/devices/verbs_objects.c',
  '../tests/support/dataplane/devices/verbs_queues.c',
)
if get_option('b_sanitize') == 'thread'
  devices += files('../tests/support/dataplane/devices/races.c')
endif
wires = {
  'test_devices': files(
    '../tests/support/dataplane/devices/ethernet_cards.c',
    '../tests/support/dataplane/devices/ethernet_interrupts.c',
    '../tests/support/dataplane/devices/ethernet_pause.c',
    '../tests/support/dataplane/devices/ethernet_socket.c',
    '../tests/support/dataplane/devices/memory.c',
    '../tests/support/dataplane/devices/slow_twins.c',
    '../tests/support/dataplane/devices/verbs_socket.c',
  ),
  'bench_devices': files(
    '../tests/bench/devices/ethernet_load.c',
    '../tests/bench/devices/load.c',
    '../tests/bench/devices/verbs_load.c',
  ),
}
foreach name, wire : wires
  shared_module(
    name,
    devices + wire,
    c_args: '-ftls-model=initial-exec',
    link_args: '-Wl,-Bsymbolic',
    dependencies: [dpdk, verbs.partial_dependency(compile_args: true)],
  )
endforeach

executable('baseline', '../tests/bench/baseline.c', dependencies: [dpdk, verbs])
executable(
  'offload-table',
  '../tests/dataplane/offload_table.c',
  objects: program.extract_objects('netfilter/offloads.c', 'packet/checksum.c', 'base/failure.c'),
  dependencies: dpdk,
)
executable(
  'fast-path-versions',
  '../tests/dataplane/fast_path_versions.c',
  objects: program.extract_objects(
    'fast_path/avx2.c',
    'fast_path/avx512.c',
    'fast_path/check.c',
    'fast_path/match.c',
    'fast_path/versions.c',
    'fast_path/walk.c',
    'packet/checksum.c',
  ),
  dependencies: [dpdk, verbs],
)

if get_option('fuzz')
  hosted = files('../tests/fuzz/hosted.c') + devices + wires['test_devices']
  hosted_main = static_library(
    'hosted_main',
    'main.c',
    c_args: ['-Dmain=dataplane_main', '-Wno-missing-prototypes'],
    dependencies: libraries,
  )
  foreach name, more : {'tcp_options': [], 'resolution': [], 'unfinished': [], 'packets': hosted, 'control': hosted}
    executable(
      'fuzz-' + name,
      '../tests/fuzz' / name + '.c',
      more,
      objects: program.extract_objects(sources),
      link_with: hosted_main,
      link_args: '-fsanitize=fuzzer',
      dependencies: libraries,
    )
  endforeach
endif

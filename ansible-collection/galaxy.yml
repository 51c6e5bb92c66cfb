namespace: appliance
name: gateway
version: 0.2.0
readme: README.md
authors: [The appliance project]
description: Manages gateways between Ethernet and IP over InfiniBand, over ssh.
license: [MIT]

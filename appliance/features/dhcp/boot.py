"""Writes the lines of dnsmasq's config that give each client the boot file for its architecture."""

from collections.abc import Iterator, Sequence

from appliance.features.dhcp.config.options import Architecture, Boot

# These are IANA's numbers for option 93. RFC 4578 gave x64 the number 9 by mistake, and some firmware still sends it.
_NUMBERS = {
    Architecture.BIOS: (0,),
    Architecture.UEFI_X64: (7, 9),
    Architecture.UEFI_ARM64: (11,),
    Architecture.HTTP_X64: (16,),
    Architecture.HTTP_ARM64: (19,),
}


def lines(link: str, files: Sequence[Boot]) -> Iterator[str]:
    """The conditions exclude one another, so that the order of the lines does not matter."""
    tags = {each.architecture: f"_{each.architecture}_on_{link}" for each in files if each.architecture}
    for each in files:
        conditions = [link]
        if each.architecture is None:
            conditions += (f"!{tag}" for tag in tags.values())
        elif each.architecture is Architecture.IPXE:
            conditions.append(tags[each.architecture])
            yield f"dhcp-userclass=set:{tags[each.architecture]},iPXE"
        else:
            tag = tags[each.architecture]
            conditions += [tag, *([f"!{tags[Architecture.IPXE]}"] if Architecture.IPXE in tags else [])]
            yield from (f"dhcp-match=set:{tag},option:client-arch,{x}" for x in _NUMBERS[each.architecture])
        only = ",".join(f"tag:{condition}" for condition in conditions)
        # Between quotes, only a backslash means anything to dnsmasq.
        file = each.file.replace("\\", "\\\\")
        yield f'dhcp-boot={only},"{file}"' + (f",,{each.server}" if each.server else "")
        if each.architecture and each.architecture.is_http:  # The firmware ignores an offer without this.
            yield f"dhcp-option-force={only},60,HTTPClient"

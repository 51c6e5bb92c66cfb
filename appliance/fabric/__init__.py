"""The InfiniBand management protocols: subnet administration (SA) and connection management (CM).

Only `ports` and `umad` touch the adapter. The rest opens nothing and reads no clock: it is handed each message
and the time, queues what should happen next, and says when it next needs waking.
"""

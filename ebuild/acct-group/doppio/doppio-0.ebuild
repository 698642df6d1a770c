# Copyright 2026 the doppio authors
# Distributed under the terms of the BSD 3-Clause License

EAPI=8

inherit acct-group

DESCRIPTION="Group for the service that runs doppio serve"
ACCT_GROUP_ID=-1

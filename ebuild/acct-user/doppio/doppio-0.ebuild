# Copyright 2026 the doppio authors
# Distributed under the terms of the BSD 3-Clause License

EAPI=8

inherit acct-user

DESCRIPTION="User for the service that runs doppio serve"
ACCT_USER_ID=-1
ACCT_USER_HOME=/var/lib/doppio
# The groups render and video may use the GPUs.
ACCT_USER_GROUPS=( doppio render video )

acct-user_add_deps

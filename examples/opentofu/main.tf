# A web server's networking: two networks behind a router, and a floating IP.
# The provider finds the cloud as the openstack command does, by OS_CLOUD or other OS_ variables.

terraform {
  required_providers {
    openstack = {
      source = "terraform-provider-openstack/openstack"
    }
  }
}

variable "external_network" {
  description = "The name of the network that floating IPs come from"
  default     = "public"
}

locals {
  tiers = { web = "10.10.1.0/24", database = "10.10.2.0/24" }
}

data "openstack_networking_network_v2" "external" {
  name     = var.external_network
  external = true
}

resource "openstack_networking_network_v2" "tier" {
  for_each = local.tiers
  name     = each.key
  tags     = ["example"]
}

resource "openstack_networking_subnet_v2" "tier" {
  for_each        = local.tiers
  name            = each.key
  network_id      = openstack_networking_network_v2.tier[each.key].id
  cidr            = each.value
  dns_nameservers = ["192.0.2.53"]
}

resource "openstack_networking_router_v2" "edge" {
  name                = "edge"
  external_network_id = data.openstack_networking_network_v2.external.id
}

resource "openstack_networking_router_interface_v2" "tier" {
  for_each  = local.tiers
  router_id = openstack_networking_router_v2.edge.id
  subnet_id = openstack_networking_subnet_v2.tier[each.key].id
}

resource "openstack_networking_secgroup_v2" "tier" {
  for_each = local.tiers
  name     = each.key
}

resource "openstack_networking_secgroup_rule_v2" "https_from_anywhere" {
  security_group_id = openstack_networking_secgroup_v2.tier["web"].id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 443
  port_range_max    = 443
  remote_ip_prefix  = "0.0.0.0/0"
}

resource "openstack_networking_secgroup_rule_v2" "sql_from_web" {
  security_group_id = openstack_networking_secgroup_v2.tier["database"].id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 5432
  port_range_max    = 5432
  remote_group_id   = openstack_networking_secgroup_v2.tier["web"].id
}

resource "openstack_networking_port_v2" "server" {
  for_each           = local.tiers
  name               = each.key
  network_id         = openstack_networking_network_v2.tier[each.key].id
  security_group_ids = [openstack_networking_secgroup_v2.tier[each.key].id]

  fixed_ip {
    subnet_id  = openstack_networking_subnet_v2.tier[each.key].id
    ip_address = cidrhost(each.value, 10)
  }
}

resource "openstack_networking_floatingip_v2" "web" {
  pool    = var.external_network
  port_id = openstack_networking_port_v2.server["web"].id

  # The port must be reachable from the router first.
  depends_on = [openstack_networking_router_interface_v2.tier]
}

output "web_address" {
  value = openstack_networking_floatingip_v2.web.address
}

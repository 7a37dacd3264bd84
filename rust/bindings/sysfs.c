// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The files in /sys/class/infiniband/DEVICE that the core leaves to drivers,
 * and that ibstat, libibumad and monitoring agents read.
 */

static ssize_t hca_type_show(struct device *dev, struct device_attribute *attr, char *page)
{
	const struct ib_device_attr *own = &rdma_device_to_ibdev(dev)->attrs;

	return sysfs_emit(page, "%04x:%04x\n", own->vendor_id, own->vendor_part_id);
}
static DEVICE_ATTR_RO(hca_type);

static ssize_t hw_rev_show(struct device *dev, struct device_attribute *attr, char *page)
{
	return sysfs_emit(page, "%x\n", rdma_device_to_ibdev(dev)->attrs.hw_ver);
}
static DEVICE_ATTR_RO(hw_rev);

static ssize_t board_id_show(struct device *dev, struct device_attribute *attr, char *page)
{
	struct device *parent = rdma_device_to_ibdev(dev)->dev.parent;

	if (!parent || !dev_is_pci(parent))
		return -ENODATA;
	return sysfs_emit(page, "%04x:%04x\n", to_pci_dev(parent)->subsystem_vendor,
			  to_pci_dev(parent)->subsystem_device);
}
static DEVICE_ATTR_RO(board_id);

/* Shows the name of the paired network device, like rxe's attribute of this name. */
static ssize_t parent_show(struct device *dev, struct device_attribute *attr, char *page)
{
	struct net_device *netdev = ib_device_get_netdev(rdma_device_to_ibdev(dev), 1);
	ssize_t length;

	if (!netdev)
		return -ENODEV;
	length = sysfs_emit(page, "%.*s\n", IFNAMSIZ, netdev->name);
	dev_put(netdev);
	return length;
}
static DEVICE_ATTR_RO(parent);

const struct attribute_group *rust_helper_ib_device_group(void)
{
	static struct attribute *attributes[] = {
		&dev_attr_hca_type.attr,
		&dev_attr_hw_rev.attr,
		&dev_attr_board_id.attr,
		&dev_attr_parent.attr,
		NULL,
	};
	static const struct attribute_group group = { .attrs = attributes };

	return &group;
}

/* Formats the firmware version as provider libraries do: three 16-bit numbers. */
void rust_helper_ib_format_fw_ver(struct ib_device *device, char *text)
{
	u64 version = device->attrs.fw_ver;

	snprintf(text, IB_FW_VERSION_NAME_MAX, "%u.%u.%u", (u16)(version >> 32),
		 (u16)(version >> 16), (u16)version);
}

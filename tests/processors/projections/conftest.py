from support.entities import bench  # noqa: F401

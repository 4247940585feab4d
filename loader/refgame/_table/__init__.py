"""The items of a data set as plain data: keys, classes, instances, views and splits."""

"""The direct tasks that a pod has in hand."""


class Slots:
    pass

# The shorter run of Table 14.
_base_ = "imagenet.py"

train_cfg = dict(max_epochs=100)

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(max_epochs=100)

# The 1x schedule of Table 6.
_base_ = ["mmdet::_base_/schedules/schedule_1x.py", "mmdet::_base_/default_runtime.py"]

global_batch_size = 16
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=1e-4, fused=True))
default_hooks = dict(strict_load=dict(type="mmcyclemlp.engine.StrictLoadHook"))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="COCO 1x", max_epochs=12)

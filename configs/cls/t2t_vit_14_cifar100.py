_base_ = "t2t_vit_14_cifar10.py"

model = dict(head=dict(num_classes=100))
data_preprocessor = dict(num_classes=100)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(type="CIFAR100", data_root="data/cifar100"))

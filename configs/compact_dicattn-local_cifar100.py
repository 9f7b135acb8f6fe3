_base_ = ['./compact_dicattn-local_cifar10.py']

model = dict(
    data_preprocessor=dict(
        mean=[129.3, 124.1, 112.4], std=[68.2, 65.4, 70.4], num_classes=100
    ),
    head=dict(num_classes=100),
)
train_dataloader, val_dataloader, test_dataloader = [
    dict(dataset=dict(type='mmdicattn.CIFAR100', data_root='data/cifar100'))
    for _ in range(3)
]

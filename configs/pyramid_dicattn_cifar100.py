_base_ = ['./pyramid_dicattn_cifar10.py']

model = dict(head=dict(num_classes=100))
train_dataloader, val_dataloader, test_dataloader = [
    dict(dataset=dict(type='mmdicattn.CIFAR100', data_root='data/cifar100'))
    for _ in range(3)
]

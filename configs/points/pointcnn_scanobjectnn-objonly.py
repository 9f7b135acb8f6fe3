_base_ = ['../_base_/points/pointcnn.py', '../_base_/datasets/scanobjectnn.py']

model = dict(head=dict(num_classes=15))

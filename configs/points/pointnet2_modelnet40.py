_base_ = ['../_base_/points/pointnet2.py', '../_base_/datasets/modelnet40.py']

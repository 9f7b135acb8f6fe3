_base_ = ['../_base_/points/pointcnn.py', '../_base_/datasets/modelnet40.py']

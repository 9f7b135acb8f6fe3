_base_ = ['../_base_/points/pct.py', '../_base_/datasets/modelnet40.py']
